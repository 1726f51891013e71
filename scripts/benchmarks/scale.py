"""How the time of `mpiweave matrix` grows, beside SimGrid's SMPI, which gets the matrix by running the program, and the
time of `mpiweave rewrite` beside the compiler's. `mpiweave check` is timed beside `matrix`.

PROGRAMS adds programs to the second part: each a folder with a compile database and then its arguments, with `;`
between them.
"""

import json
import os
import shlex
import shutil
import statistics
import subprocess
import time
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
PLATFORM = """<?xml version='1.0'?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
<cluster id="all" prefix="host" suffix="" radical="0-511" speed="1Gf" bw="4Gbps" lat="1us"/>
</platform>
"""


def measure(folder: Path, *command: str | Path) -> tuple[float, float]:
    """The seconds and the peak megabytes of one run."""
    start = time.perf_counter()
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def beside_compiler(mpiweave: Path, database: Path, arguments: list[str], scratch: Path) -> None:
    entries = json.loads((database / "compile_commands.json").read_text())

    def compile_all() -> float:
        seconds = 0.0
        for entry in entries:
            words = entry.get("arguments") or shlex.split(entry["command"])
            flags = [word for word in words if word.startswith(("-D", "-I", "-std="))]
            command: list[str | Path] = ["mpicc", "-O2", *flags, "-c", entry["file"], "-o", scratch / "scratch.o"]
            seconds += measure(Path(entry["directory"]), *command)[0]
        return seconds

    rewrite: list[str | Path] = [mpiweave, "rewrite", "-p", ".", "--ranks", "64", "--", *arguments]
    ratio = statistics.median(measure(database, *rewrite)[0] / compile_all() for _ in range(5))
    print(f"{database.name}: rewrite at 64 ranks takes {ratio:.2f} times as long as mpicc -O2 -c")


def run(mpiweave: Path, work: Path) -> None:
    folder = shutil.copytree(FIXTURES / "syn", work / "syn")
    entry = {"directory": str(folder), "file": "main.c", "arguments": ["cc", "-c", "main.c"]}
    (folder / "compile_commands.json").write_text(json.dumps([entry]))
    programs = [shlex.split(text) for text in os.environ.get("PROGRAMS", "").split(";") if text.strip()]
    for database, *arguments in [[str(folder)], *programs]:
        beside_compiler(mpiweave, Path(database), arguments, work)

    def predict(ranks: int, steps: int = 40) -> tuple[float, float]:
        options = ["--ranks", str(ranks), "--format", "csv", "--", "--bytes", "8192", "--steps", str(steps)]
        return min(measure(folder, mpiweave, "matrix", "main.c", *options) for _ in range(2))

    ours = {ranks: predict(ranks) for ranks in (4096, 32**3, 64**3, 100**3)}
    for ranks, (seconds, megabytes) in ours.items():
        print(f"matrix of SYN at {ranks:,} ranks: {seconds:.2f} s, {megabytes:.0f} MB")
    print(f"8 times the ranks take {ours[64**3][0] / ours[32**3][0]:.1f} times as long")
    print(f"a million steps take {predict(4096, 10**6)[0] / ours[4096][0]:.2f} times as long as 40")
    for ranks in 512, 16384, 64**3, 100**3:
        check, matrix = (
            min(measure(folder, mpiweave, command, "main.c", "--ranks", str(ranks))[0] for _ in range(5))
            for command in ("check", "matrix")
        )
        print(f"check of SYN at {ranks:,} ranks takes {check / matrix:.1f} times as long as matrix")
    if shutil.which("smpirun") is None:
        print("SMPI is not installed (Debian's libsimgrid-dev), so there is no comparison")
        return
    (folder / "platform.xml").write_text(PLATFORM)
    (folder / "hosts").write_text("".join(f"host{number}\n" for number in range(512)))
    measure(folder, "smpicc", "-O2", "main.c", "-o", "simulated")
    quickest = ["--cfg=smpi/simulate-computation:no", "--cfg=network/model:CM02"]
    job = ["-np", "64", "-platform", "platform.xml", "-hostfile", "hosts", *quickest]
    unit = min(measure(folder, "smpirun", *job, "./simulated", "--bytes", "8192")[0] for _ in range(3))
    summary = min(measure(folder, mpiweave, "matrix", "main.c", "--ranks", "1000000") for _ in range(2))
    for output, (seconds, megabytes) in ("summary", summary), ("CSV", ours[100**3]):
        ratio = f"{seconds / unit:.2f} times what SMPI needs for 64 ({unit:.2f} s)"
        print(f"the {output} of 1,000,000 ranks takes {ratio}, in {megabytes:.0f} MB")
