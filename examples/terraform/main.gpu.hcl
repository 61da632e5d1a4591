# A pool in the VPC that platform/ builds with Terraform, and a link from that VPC to a network of
# gpuform's own. consumer/ reads the outputs back into Terraform.

gpuform {
  project = "research"

  # The bucket can be Terraform's, but the key cannot.
  backend "s3" {
    bucket = "acme-state"
    key    = "gpuform/research"
    region = "us-east-1"
  }
}

provider "aws" {}

variable "image" {
  description = "The id of an AMI, in place of the default image."
  type        = string
  default     = null
}

data "terraform_remote_state" "platform" {
  backend = "s3"

  config = {
    bucket = "acme-state"
    key    = "platform/terraform.tfstate"
    region = "us-east-1"
  }
}

locals {
  platform = data.terraform_remote_state.platform.outputs
}

data "network" "platform" {
  cloud   = "aws"
  region  = "us-east-1"
  id      = local.platform.vpc_id
  subnets = local.platform.private_subnet_ids
}

resource "gpu_pool" "train" {
  instance_types  = ["g4dn.xlarge"]
  gpus            = 2
  image           = var.image
  networks        = [data.network.platform]
  security_groups = [local.platform.security_group_id]
}

resource "network" "lab" {
  cloud  = "aws"
  region = "us-east-1"
  cidr   = "10.20.0.0/16"
}

resource "interconnect" "lab" {
  between   = [data.network.platform, network.lab]
  method    = "peering"
  bandwidth = "1Gbps"
}

output "hosts" {
  value = gpu_pool.train.nodes[*].private_ip
}

output "link" {
  value = interconnect.lab.status
}
