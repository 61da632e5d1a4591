gpuform {
  project = "upgrade"
}

provider "aws" {}

resource "capacity_block" "run" {
  accelerator = "H100"
  gpus        = 8
  duration    = "2d"
  max_cost    = 2000
}

resource "gpu_pool" "moving" {
  instance_types = ["p5.48xlarge"]
  gpus           = 8
  regions        = ["us-east-2"]
  reservations   = [capacity_block.run]
  purchase       = ["on_demand"]
}

resource "gpu_pool" "queued" {
  instance_types   = ["g6.xlarge"]
  gpus             = 1
  zones            = ["use1-az1"]
  when_unavailable = "queue"
}
