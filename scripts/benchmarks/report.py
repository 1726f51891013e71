"""How long Chromium takes to open the report of SYN on 65,536 ranks, beside that on 64."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(mpiweave: Path, work: Path) -> None:
    tools = subprocess.run([ROOT / "scripts/browser-tools"], check=True, stdout=subprocess.PIPE, text=True)
    pages = [work / f"{ranks}.html" for ranks in (64, 65536)]
    for page in pages:
        options = ["--ranks", page.stem, "--ranks-per-node", "16", "--without", "diff"]
        report: list[str | Path] = [mpiweave, "report", ROOT / "fixtures/syn/main.c", *options, "-o", page]
        subprocess.run(report, check=True, capture_output=True)
    timer: list[str | Path] = ["node", ROOT / "tests/browser/opening.cjs", *pages]
    environment = {**os.environ, "NODE_PATH": tools.stdout.strip()}
    lines = subprocess.run(timer, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    small, large = map(float, lines)
    print(f"SYN on 65,536 ranks: {pages[1].stat().st_size / 1e3:.0f} kB, drawn after {large:.2f} s,", end=" ")
    print(f"{large / small:.1f} times as long as on 64 ranks")
