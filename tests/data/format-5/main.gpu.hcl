gpuform {
  project = "format-5"
}

provider "aws" {}

data "terraform_remote_state" "platform" {
  backend = "local"
  config  = { path = "terraform.json" }
}

data "network" "company" {
  cloud  = "aws"
  region = "us-east-1"
  id     = data.terraform_remote_state.platform.outputs.vpc_id
}

resource "network" "own" {
  cloud  = "aws"
  region = "us-east-1"
  cidr   = "10.11.0.0/16"
}

resource "interconnect" "peering" {
  between   = [data.network.company, network.own]
  method    = "peering"
  bandwidth = "1Gbps"
}

resource "gpu_pool" "train" {
  instance_types = "g6.xlarge"
  gpus           = 1
  zones          = "use1-az4"
  networks       = data.network.company
}
