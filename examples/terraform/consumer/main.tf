# Reads gpuform's outputs, with no provider. Write them first, from the folder above:
#
#   gpuform output -json > consumer/gpuform.json

locals {
  gpuform = {
    for name, output in jsondecode(file("${path.module}/gpuform.json")) : name => output.value
  }
}

# This stands for whatever needs the nodes, such as a DNS record or a load balancer's target.
resource "terraform_data" "target" {
  for_each = toset(local.gpuform.hosts)
  input    = "${each.key}:9400"
}

output "targets" {
  value = [for target in terraform_data.target : target.output]
}
