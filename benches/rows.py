"""Runs each row of the benchmark, and checks that every program did the work."""

import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from programs import Deployment, Program
from servers import Moto, Sandbox
from timing import Measurement, median

FLEETS = Path(__file__).resolve().parent / "fleets"
QUICKSTART = FLEETS.parents[1] / "examples/quickstart"
SLOW_SECONDS = 10
LATENCY_MS = 50


@dataclass(frozen=True)
class Bench:
    gpuform: Program
    peers: list[Program]
    work: Path
    runs: int
    pause: bool

    def folder(self, name: str) -> Path:
        print(f"running {name}", file=sys.stderr)
        (self.work / name).mkdir()
        return self.work / name

    def repeat(self, program: Program, run: Callable[[int], Measurement]) -> Measurement:
        first = run(0)
        if program.is_peer and first.seconds > SLOW_SECONDS:
            return first
        return median([first, *map(run, range(1, self.runs))])

    def time(self, deployment: Deployment, *arguments: str, status: int = 0) -> Measurement:
        found = self.repeat(deployment.program, lambda _: deployment.run(*arguments, status=status))
        if self.pause and not deployment.program.is_peer:
            again = deployment.folder / "again"
            print(f"`sh {again} [PROFILER…]` repeats it. Enter goes on.", file=sys.stderr)
            sys.stdin.readline()
        return found


def on_moto(
    bench: Bench, program: Program, nodes: int, time_create: bool, time_plan: bool
) -> tuple[Measurement, Measurement | None]:
    """Creates the nodes, in a fresh moto each time, and then plans the last of those fleets."""
    deployments = []
    with ExitStack() as server:

        def create(run: int) -> Measurement:
            server.close()
            folder = bench.folder(f"nodes-{program.name.lower()}-{run}")
            moto = server.enter_context(Moto(folder))
            deployments.append(
                Deployment(program, FLEETS / "nodes", folder, moto, nodes=nodes, image=moto.image())
            )
            found = deployments[-1].run("apply", "-auto-approve")
            if (running := moto.running("p5.48xlarge")) != nodes:
                raise SystemExit(f"{program.name} left {running} nodes running, and not {nodes}")
            return found

        created = bench.repeat(program, create) if time_create else create(0)
        if not time_plan:
            return created, None
        return created, bench.time(deployments[-1], "plan", "-detailed-exitcode")


def first_plan(bench: Bench, program: Program, networks: int) -> Measurement:
    folder = bench.folder(f"networks-{program.name.lower()}")
    with Sandbox(bench.gpuform.path, folder) as sandbox:
        deployment = Deployment(program, FLEETS / "networks", folder, sandbox, networks=networks)
        found = bench.time(deployment, "plan", "-detailed-exitcode", status=2)
    planned = len(re.findall(r"\.many\[\d+\] will be created", deployment.output()))
    if planned != networks:
        raise SystemExit(f"{program.name} planned {planned} resources, and not {networks}")
    return found


def fleet_plan(bench: Bench, pools: int, pool_nodes: int) -> Measurement:
    folder = bench.folder(f"pools-{pools}")
    with Sandbox(bench.gpuform.path, folder) as sandbox:
        deployment = Deployment(
            bench.gpuform, FLEETS / "pools", folder, sandbox, pools=pools, pool_nodes=pool_nodes
        )
        applied = deployment.run("apply", "-auto-approve")
        print(f"applied in {applied.seconds:.1f} s", file=sys.stderr)
        running = sum(found["kind"] == "node" for found in sandbox.read("objects"))
        if running != pools * pool_nodes:
            raise SystemExit(f"the sandbox has {running} nodes, and not {pools * pool_nodes}")
        sandbox.set_scenario({"latency_ms": LATENCY_MS})
        return bench.time(deployment, "plan", "-detailed-exitcode")


def validate(bench: Bench) -> tuple[Measurement, Measurement]:
    """Times `validate`, and then `--version`, which shows what starting the program costs."""
    folder = bench.folder("validate")
    with Sandbox(bench.gpuform.path, folder) as sandbox:
        deployment = Deployment(bench.gpuform, QUICKSTART, folder, sandbox)
        return bench.time(deployment, "validate"), bench.time(deployment, "--version")
