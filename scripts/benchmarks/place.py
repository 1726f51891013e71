"""`place` beside `matrix` at a million ranks, its gain in SimGrid, and the simulated cluster beside SimGrid's."""

import json
import re
import shlex
import subprocess
from pathlib import Path

from scale import measure

SYN = Path(__file__).resolve().parents[2] / "fixtures/syn/main.c"


def simulated(mpiweave: Path, work: Path, network: str, run: list[str]) -> tuple[float, float]:
    """When the communication ends in our simulation, and in SimGrid's replay."""
    options = ["--network", network, "--compute", "0", "--replay", "replay", "--format", "json"]
    simulate: list[str | Path] = [mpiweave, "simulate", SYN, *options, *run]
    ours = subprocess.run(simulate, cwd=work, check=True, capture_output=True, text=True)
    command = shlex.split(ours.stderr.splitlines()[-1])
    theirs = subprocess.run(command, cwd=work / "replay", check=True, capture_output=True, text=True)
    finish = json.loads(ours.stdout)["policies"]["packet"]["finish_seconds"]
    return finish, float(re.findall(r"Simulation time (\S+)", theirs.stderr)[0])


def gain(mpiweave: Path, work: Path) -> None:
    run = ["--ranks", "4096", "--", "--steps", "1"]
    measure(work, mpiweave, "place", SYN, "--ranks-per-node", "64", "--format", "csv", "-o", "map.csv", *run)
    block, placed = (simulated(mpiweave, work, f"cluster,{key}", run) for key in ("ranks-per-node=64", "map=map.csv"))
    print(f"SYN on 4,096 ranks, 64 a node: {block[1] / placed[1]:.2f} times as fast as block in SimGrid,", end=" ")
    print(f"and {block[0] / placed[0]:.2f} times in our simulation")


def speed(mpiweave: Path, work: Path) -> None:
    run: list[str | Path] = [SYN, "--ranks", "1000000", "--collectives", "none", "--format", "csv"]
    matrix, _ = measure(work, mpiweave, "matrix", *run)
    place, megabytes = measure(work, mpiweave, "place", *run, "--ranks-per-node", "64")
    print(f"SYN on 1,000,000 ranks: {place:.1f} s and {megabytes:.0f} MB, {place / matrix:.2f} times matrix's time")


def run(mpiweave: Path, work: Path) -> None:
    gain(mpiweave, work)
    speed(mpiweave, work)
