"""Starts moto and gpuform's sandbox on loopback, and reads what a run has cost them."""

import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Self

import boto3

FAKE_ACCOUNT = {
    "AWS_ACCESS_KEY_ID": "fake",
    "AWS_SECRET_ACCESS_KEY": "fake",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class Server(ABC):
    def __init__(self, command: list[str], env: dict[str, str], log: Path) -> None:
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command, cwd=log.parent, env=env, stdout=output, stderr=output
            )
        while not (found := re.search(r"(http://127\.0\.0\.1:\d+)\D", log.read_text())):
            if self.process.poll() is not None:
                raise SystemExit(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.05)
        self.url = found.group(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        user, system = fields[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    @abstractmethod
    def calls(self) -> int:
        """How many cloud calls it has answered so far."""

    @abstractmethod
    def client_env(self) -> dict[str, str]:
        """What points a program at this server, and at nothing else."""


class Moto(Server):
    def __init__(self, folder: Path) -> None:
        # gpuform waits for a report from each node, which moto alone would never give.
        script = Path(__file__).parents[1] / "tests/interop/moto_with_nodes.py"
        command = [sys.executable, "-B", str(script), "-H", "127.0.0.1", "-p", "0"]
        env = {"HOME": str(folder), **FAKE_ACCOUNT}
        super().__init__(command, env, folder / "moto.log")
        account = boto3.Session("fake", "fake", region_name="us-east-1")
        self.ec2 = account.client("ec2", endpoint_url=self.url)

    def calls(self) -> int:
        return self.log.read_text().count(" HTTP/1.")

    def client_env(self) -> dict[str, str]:
        return {**FAKE_ACCOUNT, "AWS_ENDPOINT_URL": self.url}

    def image(self) -> str:
        """Asking also has moto load EC2, which would otherwise count against the first program."""
        images = self.ec2.describe_images(Filters=[{"Name": "name", "Values": ["ubuntu/*"]}])
        return str(min(image["ImageId"] for image in images["Images"]))

    def running(self, instance_type: str) -> int:
        pages = self.ec2.get_paginator("describe_instances").paginate()
        return sum(
            (node["InstanceType"], node["State"]["Name"]) == (instance_type, "running")
            for node in pages.search("Reservations[].Instances[]")
        )


class Sandbox(Server):
    def __init__(self, gpuform: Path, folder: Path) -> None:
        super().__init__([str(gpuform), "sandbox", "serve"], {}, folder / "sandbox.log")

    def calls(self) -> int:
        return len(self.read("requests"))

    def client_env(self) -> dict[str, str]:
        return {"GPUFORM_SANDBOX": self.url}

    def read(self, route: str) -> Any:
        with urllib.request.urlopen(f"{self.url}/sandbox/{route}") as reply:
            return json.load(reply)

    def set_scenario(self, scenario: object) -> None:
        body = json.dumps(scenario).encode()
        request = urllib.request.Request(f"{self.url}/sandbox/scenario", body, method="PUT")
        urllib.request.urlopen(request).close()
