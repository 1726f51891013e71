"""What symbolic analysis costs beside compiling, and what a block costs beside the message that it announces."""

import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TURNS = 7

PROGRAM = r"""
#include <stdio.h>
#include "mpiweave.h"
int main(int argc, char **argv) {
    enum { ROUNDS = 1000000, EXCHANGES = 10000 };
    int rank, i, word = 0;
    double start, blocks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    start = MPI_Wtime();
    for (i = 0; i < ROUNDS; i++) {
        if (mpiweave_active()) {
            mpiweave_peer(MPI_COMM_WORLD, 1 - rank, 4.0);
            reconfigNetwork(1, 4);
        }
        __asm__ volatile("" : : : "memory");
    }
    blocks = (MPI_Wtime() - start) / ROUNDS;
    MPI_Barrier(MPI_COMM_WORLD);
    start = MPI_Wtime();
    for (i = 0; i < EXCHANGES; i++)
        MPI_Sendrecv_replace(&word, 1, MPI_INT, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) printf("%g\n", blocks * EXCHANGES / (MPI_Wtime() - start));
    return MPI_Finalize();
}
"""


def seconds(folder: Path, *command: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def run(mpiweave: Path, work: Path) -> None:
    for name in "syn", "multigrid":
        folder = shutil.copytree(ROOT / "fixtures" / name, work / f"circuits-{name}")
        ratio = statistics.median(
            seconds(folder, mpiweave, "analyze", "main.c") / seconds(folder, "mpicc.openmpi", "-O2", "-c", "main.c")
            for _ in range(TURNS)
        )
        print(f"{name}: analyze takes {ratio:.2f} times as long as mpicc -O2 -c")

    folder = shutil.copytree(ROOT / "runtime", work / "circuits-runtime")
    (folder / "main.c").write_text(PROGRAM)
    seconds(folder, "mpicc.openmpi", "-O2", "main.c", "-o", "program")
    seconds(folder, "cc", "-shared", "-fPIC", "log_driver.c", "-o", "driver.so")
    for label, driver in ("without a driver", ""), ("with a driver, if nothing changes", "./driver.so"):
        job: list[str | Path] = [ROOT / "scripts/launch", "2", "./program"]
        environment = {**os.environ, "MPIWEAVE_DRIVER": driver}
        done = subprocess.run(job, cwd=folder, env=environment, check=True, capture_output=True, text=True)
        print(f"a block {label} takes {float(done.stdout):.2g} times as long as exchanging one word")
