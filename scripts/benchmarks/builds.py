"""What rewriting and `mpiweave cc` cost, in CPU time, beside compiling the same program."""

import os
import re
import resource
import shutil
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
TURNS = 5


def timed(folder: Path, *command: str | Path) -> tuple[float, str]:
    """The CPU seconds that the command takes, and what it says on standard error. It starts with an empty cache."""
    shutil.rmtree(folder / "cache", ignore_errors=True)
    environment = {**os.environ, "MPIWEAVE_CACHE": str(folder / "cache")}
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True, text=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start, done.stderr


def run(mpiweave: Path, work: Path) -> None:
    for name in "syn", "multigrid", "relay":
        folder = shutil.copytree(FIXTURES / name, work / f"builds-{name}")
        sources = sorted(path.name for path in folder.glob("*.c"))
        build = ["mpicc.openmpi", "-O2", *sources, "-o", "program", "-lm"]
        turns = []
        for _ in range(TURNS):
            compiling = timed(folder, "mpicc.openmpi", "-O2", "-c", *sources)[0]
            rewriting = timed(folder, mpiweave, "rewrite", *sources, "--ranks", "64")[0]
            original = timed(folder, *build)[0]
            woven, said = timed(folder, mpiweave, "cc", "--ranks", "64", "--timings", *build)
            ratios: defaultdict[str, float] = defaultdict(float, rewrite=rewriting / compiling, cc=woven / original)
            for seconds, part in re.findall(r"^mpiweave: .* ([\d.]+) s of CPU: (\w+)", said, re.MULTILINE):
                ratios[part] += float(seconds) / original
            turns.append(ratios)
        median = {key: statistics.median(turn[key] for turn in turns) for key in turns[0]}
        print(f"{name}: rewrite takes {median.pop('rewrite'):.2f} times as long as mpicc -O2 -c")
        total = median.pop("cc")
        parts = ", ".join(f"{part} {ratio:.2f}" for part, ratio in median.items())
        print(f"{name}: mpiweave cc takes {total:.2f} times as long as the plain build ({parts})")
