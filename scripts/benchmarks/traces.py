"""What recording costs, beside EZTrace and on CoMD, and how mining grows with a trace's length.

CoMD is measured if the variable COMD names its MPI executable, built for Open MPI.
"""

import os
import re
import shutil
import statistics
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAUNCH = ROOT / "scripts" / "launch"
TURNS = 5
Command = list[str | Path]


def output(folder: Path, command: Command) -> str:
    environment = {**os.environ, "MPIWEAVE_CACHE": str(folder / "cache"), "LAUNCH_SECONDS": "600"}
    return subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True, text=True).stdout


def traced(mpiweave: Path, name: str, launch: Command) -> Command:
    return [mpiweave, "trace", "-o", name, "--mpicc", "mpicc.openmpi", "--", *launch]


def cost_of_a_call(mpiweave: Path, folder: Path) -> None:
    """One rank talks to itself, so that no time goes to waiting."""
    program: Command = ["./many-calls", "2000000"]
    commands: list[Command] = [
        [LAUNCH, "1", *program],
        traced(mpiweave, "calls.trace", [LAUNCH, "1", *program]),
        [LAUNCH, "1", "eztrace", "-t", "openmpi", *program],
    ]
    turns = []
    for _ in range(TURNS):
        shutil.rmtree(folder / "many-calls_trace", ignore_errors=True)
        turns.append([float(output(folder, command).split()[-1]) for command in commands])
    plain, ours, theirs = (min(times) for times in zip(*turns))
    print(f"a call takes {plain:.0f} ns; recording adds {ours - plain:.0f} ns and EZTrace {theirs - plain:.0f} ns")
    print(f"recording costs {(ours - plain) / (theirs - plain):.2f} of what EZTrace does")


def slowdown_of_comd(mpiweave: Path, folder: Path, comd: Path) -> None:
    launch: Command = [LAUNCH, "2", comd, "-i", "2", "-x", "20", "-y", "10", "-z", "10", "-N", "200"]

    def seconds(command: Command) -> float:
        total = re.search(r"^total +\d+ +[\d.]+ +([\d.]+)", output(folder, command), re.MULTILINE)
        assert total, "CoMD printed no total time"
        return float(total[1])

    ratios = [seconds(traced(mpiweave, "comd.trace", launch)) / seconds(launch) for _ in range(2 * TURNS + 1)]
    spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
    print(f"CoMD takes {statistics.median(ratios):.3f} times as long when it is recorded (pairs of runs: {spread})")


def mine(mpiweave: Path, trace: Path) -> tuple[float, float]:
    """The CPU seconds and the peak megabytes of `patterns`."""
    child = subprocess.Popen([mpiweave, "patterns", trace, "--min-wait", "0"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == 0, f"patterns failed on {trace}"
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def growth_of_mining(mpiweave: Path, folder: Path) -> None:
    for ranks in "1", "4":
        results = []
        for events in "1000000", "10000000":
            output(folder, traced(mpiweave, "long.trace", [LAUNCH, ranks, "./many-calls", events]))
            results.append(min(mine(mpiweave, folder / "long.trace") for _ in range(3)))
        (short, _), (long, megabytes) = results
        print(
            f"ten million events on {ranks} rank(s) are mined in {long / short:.1f} times the time of one million"
            f" ({long:.2f} s, {megabytes:.0f} MB)"
        )


def run(mpiweave: Path, work: Path) -> None:
    folder = work / "traces"
    folder.mkdir()
    output(folder, ["mpicc.openmpi", "-O2", "-g", ROOT / "fixtures/traced/many-calls.c", "-o", "many-calls"])
    cost_of_a_call(mpiweave, folder)
    if comd := os.environ.get("COMD"):
        slowdown_of_comd(mpiweave, folder, Path(comd).resolve())
    else:
        print("CoMD is not measured: set COMD to its executable")
    growth_of_mining(mpiweave, folder)
