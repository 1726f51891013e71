"""How much faster the overlap pass makes programs on two ranks, beside versions that were overlapped by hand."""

import shutil
import statistics
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TURNS = 5


def build(source: Path, folder: Path, mpiweave: Path | None) -> Path:
    folder.mkdir(parents=True)
    shutil.copyfile(source, folder / "main.c")
    if mpiweave:
        rewrite: list[str | Path] = [mpiweave, "rewrite", "main.c", "--passes", "overlap", "--in-place"]
        subprocess.run(rewrite, cwd=folder, check=True, capture_output=True)
        if (folder / "main.c").read_bytes() == source.read_bytes():
            raise SystemExit(f"{source.name} was not rewritten")
    subprocess.run(["mpicc.openmpi", "-O2", "main.c", "-o", "program"], cwd=folder, check=True)
    return folder / "program"


def launch(program: Path) -> tuple[str, float]:
    """What the program prints, and the seconds that it reports last on standard error."""
    done = subprocess.run([ROOT / "scripts/launch", "2", program], check=True, capture_output=True, text=True)
    return done.stdout, float(done.stderr.split()[-1])


def run(mpiweave: Path, work: Path) -> None:
    for name in "late-sender", "uneven-halo", "balanced-stencil", "small-exchanges":
        source, twin = ROOT / f"fixtures/speed/{name}.c", ROOT / f"fixtures/speed/{name}.by-hand.c"
        folder = work / f"overlap-{name}"
        programs = [build(source, folder / "original", None), build(source, folder / "rewritten", mpiweave)]
        programs.append(programs[0])
        if twin.exists():
            programs.append(build(twin, folder / "by-hand", None))
        # The versions take turns, so that drift in the machine hits all alike.
        turns = [[launch(program) for program in programs] for _ in range(TURNS)]
        if len({printed for turn in turns for printed, _ in turn}) > 1:
            raise SystemExit(f"{name}: the versions print different results")
        medians = (statistics.median(seconds for _, seconds in runs) for runs in zip(*turns))
        original, rewritten, again, *by_hand = medians
        beside = "".join(f"; by hand, {original / seconds:.2f}" for seconds in by_hand)
        noise = f"; the original against itself, {original / again:.2f}"
        print(f"{name}: rewritten, it is {original / rewritten:.2f} times as fast{beside}{noise}")
