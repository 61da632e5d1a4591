"""Runs examples/terraform against moto, and checks that gpuform and Terraform live side by side."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import boto3

import programs
from programs import Program
from servers import Moto

EXAMPLE = Path(__file__).parents[1] / "examples/terraform"
BUCKET, THEIR_KEY, OUR_KEY = "acme-state", "platform/terraform.tfstate", "gpuform/research"

# Terraform merges a file of this name into the example, which therefore runs as it is written.
OVERRIDE_FILE = "moto_override.tf"
SETTINGS = """
access_key                  = "fake"
secret_key                  = "fake"
skip_credentials_validation = true
skip_metadata_api_check     = true
skip_region_validation      = true
skip_requesting_account_id  = true
"""
OVERRIDE = f"""
terraform {{
  required_providers {{
    aws = {{ source = "mirror.invalid/hashicorp/aws" }}
  }}
}}

provider "aws" {{{SETTINGS}}}
"""
INLINE_ROUTE = """
resource "aws_route_table" "private" {
  route {
    cidr_block     = "0.0.0.0/0"
    nat_gateway_id = aws_nat_gateway.main.id
  }
}
"""
ENCRYPTION = """
terraform {
  encryption {
    key_provider "pbkdf2" "main" {
      passphrase = "a passphrase for this check alone"
    }
    method "aes_gcm" "main" {
      keys = key_provider.pbkdf2.main
    }
    method "unencrypted" "before" {}
    state {
      method = method.aes_gcm.main
      fallback {
        method = method.unencrypted.before
      }
    }
  }
}
"""

# Each listing of EC2 that a pool or a link could change, with the field that identifies an item.
LISTINGS = {
    "describe_vpcs": "VpcId",
    "describe_subnets": "SubnetId",
    "describe_route_tables": "RouteTableId",
    "describe_security_groups": "GroupId",
    "describe_network_acls": "NetworkAclId",
    "describe_network_interfaces": "NetworkInterfaceId",
    "describe_internet_gateways": "InternetGatewayId",
    "describe_nat_gateways": "NatGatewayId",
    "describe_addresses": "AllocationId",
    "describe_managed_prefix_lists": "PrefixListId",
    "describe_vpc_peering_connections": "VpcPeeringConnectionId",
    "describe_volumes": "VolumeId",
}


def check(claim: str, holds: bool, evidence: object = "") -> None:
    if not holds:
        raise SystemExit(f"  FAILED: {claim}\n{evidence}")
    print(f"  ok: {claim}", flush=True)


def is_deleted(item: dict[str, Any]) -> bool:
    """EC2 goes on listing some things for a while after they have gone."""
    state = item.get("State") or item.get("Status")
    return (state["Code"] if isinstance(state, dict) else state) in ["deleted", "delete-complete"]


class Company:
    """A copy of the example, and an account on moto that is empty but for the bucket."""

    def __init__(self, gpuform: Program, peer: Program, moto: Moto, folder: Path) -> None:
        self.gpuform, self.peer, self.moto, self.folder = gpuform, peer, moto, folder
        left_by_a_user = shutil.ignore_patterns(".*", "*.tfstate*", "gpuform.*")
        shutil.copytree(EXAMPLE, folder, ignore=left_by_a_user)
        account = boto3.Session("fake", "fake", region_name="us-east-1")
        self.s3 = account.client("s3", endpoint_url=moto.url)
        self.s3.create_bucket(Bucket=BUCKET)
        # moto has no image for GPUs.
        self.image = f"-var=image={moto.image()}"

    def run(self, program: Program, folder: str, *arguments: str, status: int = 0) -> str:
        result = subprocess.run(
            [program.path, *arguments],
            cwd=self.folder / folder,
            env={"HOME": str(self.folder), **program.env, **self.moto.client_env()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=400,
            check=False,
        )
        if result.returncode != status:
            log = self.moto.log.read_text().splitlines()
            faults = "\n".join(line for line in log if " HTTP/1." not in line)
            raise SystemExit(
                f"  FAILED: {program.name} {' '.join(arguments)} exited with {result.returncode}, "
                f"not {status}\n{result.stdout}{result.stderr}\nmoto said:\n{faults}"
            )
        return result.stderr if status == 1 else result.stdout

    def platform(self, command: str, *arguments: str, status: int = 0) -> str:
        return self.run(self.peer, "platform", command, "-no-color", *arguments, status=status)

    def fleet(self, command: str, *arguments: str, status: int = 0) -> str:
        # Without a deadline, a call that moto keeps refusing would be retried for many minutes.
        more = [] if command == "plan" else ["-auto-approve", "-wait=1m"]
        return self.run(self.gpuform, ".", command, self.image, *arguments, *more, status=status)

    def network(self) -> dict[str, Any]:
        """EC2's whole description of everything in the region, by id."""
        found: dict[str, Any] = {}
        for call, key in LISTINGS.items():
            reply = getattr(self.moto.ec2, call)()
            [items] = [value for value in reply.values() if isinstance(value, list)]
            found |= {item[key]: item for item in items if not is_deleted(item)}
        # EC2 deletes a VPC's default network ACL with the VPC, and moto does not.
        return {
            name: item
            for name, item in found.items()
            if not (name.startswith("acl-") and item["IsDefault"] and item["VpcId"] not in found)
        }

    def objects(self) -> dict[str, bytes]:
        keys = [item["Key"] for item in self.s3.list_objects_v2(Bucket=BUCKET)["Contents"]]
        return {key: self.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in keys}

    def nodes(self) -> list[Any]:
        pages = self.moto.ec2.get_paginator("describe_instances").paginate()
        return list(pages.search("Reservations[].Instances[] | [?State.Name != 'terminated']"))

    def check_empty_plan(self, when: str) -> None:
        self.platform("plan", "-detailed-exitcode")
        check(f"{self.peer.name} plans no change {when}", True)

    def build_platform(self) -> dict[str, Any]:
        """Returns its outputs."""
        (self.folder / "platform" / OVERRIDE_FILE).write_text(OVERRIDE)
        endpoint = f'use_path_style = true\nendpoints = {{ s3 = "{self.moto.url}" }}\n'
        (self.folder / "platform/moto.tfbackend").write_text(SETTINGS + endpoint)
        self.platform("init", "-backend-config=moto.tfbackend")
        self.platform("apply", "-auto-approve")
        outputs = json.loads(self.platform("output", "-json"))
        return {name: output["value"] for name, output in outputs.items()}

    def check_copied_key(self) -> None:
        file, before = self.folder / "main.gpu.hcl", (self.objects(), self.network())
        text = file.read_text()
        file.write_text(text.replace(OUR_KEY, THEIR_KEY))
        refusal = self.fleet("apply", status=1)
        file.write_text(text)
        claim = f"a backend with {self.peer.name}'s key is refused"
        check(claim, "looks like Terraform's state" in refusal, refusal)
        check("that wrote nothing", (self.objects(), self.network()) == before)

    def check_fleet(self, platform: dict[str, Any]) -> None:
        nodes = self.nodes()
        are_placed = [
            node["SubnetId"] in platform["private_subnet_ids"]
            and platform["security_group_id"]
            in [group["GroupId"] for group in node["NetworkInterfaces"][0]["Groups"]]
            for node in nodes
        ]
        check("two nodes have the platform's subnet and group", are_placed == [True, True], nodes)

        network = self.network()
        [peering] = [item for name, item in network.items() if name.startswith("pcx-")]
        check("the peering is active", peering["Status"]["Code"] == "active", peering)
        tables = [
            item
            for name, item in network.items()
            if name.startswith("rtb-") and item["VpcId"] == platform["vpc_id"]
        ]
        ranges = [self.peered_ranges(table, peering["VpcPeeringConnectionId"]) for table in tables]
        check(
            "each of the platform's tables routes to it", ranges == [["10.20.0.0/16"]] * 3, tables
        )

        ours = [body for key, body in self.objects().items() if key.startswith(OUR_KEY)]
        is_recorded = all(node["InstanceId"].encode() in b"".join(ours) for node in nodes)
        is_local = (self.folder / "gpuform.state").exists()
        check("gpuform's state is in the bucket", is_recorded and not is_local, [*self.objects()])

    def peered_ranges(self, table: Any, peering: str) -> list[str]:
        return [
            entry["Cidr"]
            for route in table["Routes"]
            if route.get("VpcPeeringConnectionId") == peering
            for entry in self.moto.ec2.get_managed_prefix_list_entries(
                PrefixListId=route["DestinationPrefixListId"]
            )["Entries"]
        ]

    def check_consumer(self) -> None:
        outputs = self.run(self.gpuform, ".", "output", "-json")
        (self.folder / "consumer/gpuform.json").write_text(outputs)
        self.run(self.peer, "consumer", "init")
        self.run(self.peer, "consumer", "apply", "-auto-approve")
        targets = json.loads(self.run(self.peer, "consumer", "output", "-json", "targets"))
        expected = sorted(f"{node['PrivateIpAddress']}:9400" for node in self.nodes())
        check(f"{self.peer.name} applies gpuform's outputs", targets == expected, targets)

    def check_inline_route(self) -> None:
        """The manual warns of this style. It also shows that an empty plan is worth something."""
        override = self.folder / "platform" / OVERRIDE_FILE
        override.write_text(OVERRIDE + INLINE_ROUTE)
        self.platform("plan", "-detailed-exitcode", "-out=inline.plan", status=2)
        plan = json.loads(self.platform("show", "-json", "inline.plan"))
        override.write_text(OVERRIDE)
        changes = [own["change"] for own in plan["resource_changes"]]
        [change] = [own for own in changes if own["actions"] != ["no-op"]]
        before, after = (
            [bool(route["destination_prefix_list_id"]) for route in change[side]["route"]]
            for side in ["before", "after"]
        )
        claim = f"with an inline route, {self.peer.name} plans to remove gpuform's"
        check(claim, sorted(before) == [False, True] and after == [False], change)

    def check_encrypted_state(self) -> None:
        (self.folder / "platform/encryption.tf").write_text(ENCRYPTION)
        self.platform("apply", "-auto-approve")
        check("OpenTofu encrypts its state", b"encrypted_data" in self.objects()[THEIR_KEY])
        refusal = self.fleet("plan", status=1)
        is_clear = THEIR_KEY in refusal and "is encrypted" in refusal
        check("gpuform says that it is encrypted", is_clear, refusal)

    def check_everything(self) -> None:
        platform = self.build_platform()
        self.check_empty_plan("before gpuform")
        as_found, their_state = self.network(), self.objects()[THEIR_KEY]
        self.check_copied_key()

        self.fleet("apply")
        self.check_fleet(platform)
        self.fleet("plan", "-detailed-exitcode")
        check("gpuform plans no change", True)
        self.check_empty_plan("after gpuform's apply")
        self.check_consumer()
        self.check_inline_route()

        self.fleet("destroy")
        now = self.network()
        changed = {
            name: {"before": as_found.get(name), "after": now.get(name)}
            for name in as_found | now
            if as_found.get(name) != now.get(name)
        }
        check("destroy leaves the region as it was found", not changed, changed)
        check("no node is left", not self.nodes(), self.nodes())
        self.check_empty_plan("after gpuform's destroy")
        check(f"{self.peer.name}'s state is untouched", self.objects()[THEIR_KEY] == their_state)
        if self.peer.name == "OpenTofu":
            self.check_encrypted_state()


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/beside-terraform", description=__doc__)
    add = parser.add_argument
    add("--only", choices=["terraform", "tofu"], help="run one of the two")
    add("--keep", action="store_true", help="keep the work folder, and print it")
    # The wrapper gives these two.
    add("--gpuform", type=Path, required=True, help=argparse.SUPPRESS)
    add("--peers", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not os.access(options.gpuform, os.X_OK):
        parser.error(f"{options.gpuform} is not a program")

    work = Path(tempfile.mkdtemp(prefix="gpuform-beside-terraform-"))
    # With no HOME, boto3 would find the user's own settings through the password file.
    os.environ["HOME"] = str(work)
    try:
        gpuform = Program("gpuform", options.gpuform.resolve())
        for peer in programs.peers(options.peers.resolve(), work):
            if options.only in [None, peer.path.name]:
                print(peer.version(work), flush=True)
                folder = work / peer.path.name
                folder.mkdir()
                with Moto(folder) as moto:
                    Company(gpuform, peer, moto, folder / "example").check_everything()
    finally:
        if options.keep:
            print(f"kept: {work}", file=sys.stderr)
        else:
            shutil.rmtree(work)


if __name__ == "__main__":
    main()
