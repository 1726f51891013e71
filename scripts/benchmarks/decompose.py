"""What `decompose --run` costs beside the plain program, and what the analysis costs as the array grows, in CPU time."""

import re
import resource
import statistics
import subprocess
from pathlib import Path

TURNS = 5

STENCIL = """
#include <stdio.h>
#include <time.h>
#pragma xmp nodes p[4][4]
#pragma xmp template t[N][N]
#pragma xmp distribute t[block][block] onto p
double u[N][N], next[N][N];
#pragma xmp align [i][j] with t[i][j] :: u, next

int main(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) u[i][j] = next[i][j] = i + j % 7;
    clock_t start = clock();
    for (int step = 0; step < 100; step++) {
#pragma xmp loop (i, j) on t[i][j]
        for (int i = 1; i < N - 1; i++)
            for (int j = 1; j < N - 1; j++) next[i][j] = (u[i - 1][j] + u[i + 1][j] + u[i][j - 1] + u[i][j + 1]) / 4;
#pragma xmp loop (i, j) on t[i][j]
        for (int i = 1; i < N - 1; i++)
            for (int j = 1; j < N - 1; j++) u[i][j] = next[i][j];
    }
    fprintf(stderr, "ticks %ld, checksum %g\\n", (long)(clock() - start), u[N / 2][N / 2]);
}
"""


def ticks(folder: Path, *command: str | Path) -> int:
    """The processor time of the time loop, as the program itself measures it."""
    said = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stderr
    return int(re.findall(r"ticks (\d+)", said)[0])


def seconds(folder: Path, *command: str | Path) -> float:
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def run(mpiweave: Path, work: Path) -> None:
    (work / "stencil.c").write_text(STENCIL)
    decompose: list[str | Path] = [mpiweave, "decompose", "stencil.c", "--format", "csv"]
    subprocess.run(["cc", "-O2", "-w", "-DN=1024", "stencil.c", "-o", "stencil"], cwd=work, check=True)
    for options in "--run", "--run --distribute cyclic,cyclic", "--cache 32k":
        turns = TURNS if options == "--run" else 1
        probed: list[str | Path] = [*decompose, "-DN=1024", *options.split()]
        ratios = [ticks(work, *probed) / ticks(work, "./stencil") for _ in range(turns)]
        print(f"decompose {options}: a 5-point stencil takes {statistics.median(ratios):.1f} times as long as at -O2")
    for formats in "block,block", "cyclic(2),cyclic(2)":
        analysis: list[str | Path] = [*decompose, "--distribute", formats]
        ratios = [seconds(work, *analysis, "-DN=31623") / seconds(work, *analysis, "-DN=32") for _ in range(TURNS)]
        print(f"decompose, {formats}: 10^9 elements take {statistics.median(ratios):.2f} times as long as 10^3")
