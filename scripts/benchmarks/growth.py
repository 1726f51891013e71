"""How the time and memory of each command grow when a program has ten times the exchanges."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

SMALL = 50
TURNS = 3
COMMANDS = [
    ["analyze"],
    ["matrix", "--ranks", "16"],
    ["plan", "--ranks", "16"],
    ["rewrite", "--passes", "collectives"],
    ["rewrite", "--passes", "overlap", "--explain"],
    ["rewrite", "--passes", "reconfig", "--ranks", "16"],
    ["rewrite", "--ranks", "16"],
]
HEAD = """#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#define N 100
static int rank, size, left, right;
"""
MAIN = """int main(int argc, char **argv)
{{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    left = (rank + size - 1) % size;
    right = (rank + 1) % size;
{start}    for (int step = 0; step < 10; step++) {{
{step}    }}
    return MPI_Finalize();
}}
"""
STENCIL = """    MPI_Sendrecv(&u{n}[N], 1, MPI_DOUBLE, right, {n}, &u{n}[0], 1, MPI_DOUBLE, left, {n}, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 1; i <= N; i++)
        v{n}[i] = u{n}[i - 1] + u{n}[i];
    for (int i = 1; i <= N; i++)
        u{n}[i] = v{n}[i] / 2;
    printf("%g\\n", u{n}[1]);
"""
EXCHANGE = """    MPI_Sendrecv(u{n}, N, MPI_DOUBLE, right, {n}, v{n}, N, MPI_DOUBLE, left, {n}, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
"""
POSTED = """    MPI_Request requests{n}[2];
    MPI_Irecv(v{n}, N, MPI_DOUBLE, left, {n}, MPI_COMM_WORLD, &requests{n}[0]);
    MPI_Isend(u{n}, N, MPI_DOUBLE, right, {n}, MPI_COMM_WORLD, &requests{n}[1]);
    MPI_Waitall(2, requests{n}, MPI_STATUSES_IGNORE);
"""
WORK = """    for (int i = 0; i < N; i++)
        w{n}[i] = w{n}[i] * 3 + i;
"""
USE = """    printf("%g\\n", v{n}[0] + w{n}[0]);
"""
BROADCAST = """    if (rank == 0)
        for (int peer = 1; peer < size; peer++)
            MPI_Send(u{n}, N, MPI_DOUBLE, peer, {n}, MPI_COMM_WORLD);
    else
        MPI_Recv(u{n}, N, MPI_DOUBLE, 0, {n}, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
"""
GATHER = """    if (rank == 0)
        for (peer = 1; peer < size; peer++)
            MPI_Recv(&v{n}[peer], 1, MPI_DOUBLE, peer, {n}, MPI_COMM_WORLD, &status);
    else
        MPI_Send(u{n}, 1, MPI_DOUBLE, 0, {n}, MPI_COMM_WORLD);
"""
HANDED_ON = """    if (u{n}[0] > 0) {{
        MPI_Send(u{n}, N, MPI_DOUBLE, right, {n}, MPI_COMM_WORLD);
        MPI_Recv(u{n}, N, MPI_DOUBLE, left, {n}, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }}
"""
ARRAYS = "static double u{n}[N + 2], v{n}[N + 2], w{n}[N];\n"
POINTERS = "static double *u{n}, *v{n};\nstatic int n{n};\n"
ALLOCATION = """    n{n} = argc * N;
    u{n} = calloc(n{n} + 2, sizeof(double));
    v{n} = calloc(n{n} + 2, sizeof(double));
"""
SWAPPED = """    MPI_Sendrecv(&u{n}[n{n}], 1, MPI_DOUBLE, right, {n}, u{n}, 1, MPI_DOUBLE, left, {n}, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 1; i <= n{n}; i++)
        v{n}[i] = u{n}[i - 1] + u{n}[i];
    double *old{n} = u{n};
    u{n} = v{n};
    v{n} = old{n};
    printf("%g\\n", u{n}[1]);
"""


def program(count: int, function: str, step: str, fields: str = ARRAYS, start: str = "") -> str:
    """`count` fields, each with a function, if there is one, and its parts of the start and of the time step."""
    defined = f"static void part{{n}}(void)\n{{{{\n{function}}}}}\n" if function else ""
    parts, start, step = ("".join(text.format(n=n) for n in range(count)) for text in (fields + defined, start, step))
    return HEAD + parts + MAIN.format(start=start, step=step)


CALL = "    part{n}();\n"
SHAPES: dict[str, Callable[[int], str]] = {
    "stencils in one block": lambda count: program(count, "", STENCIL),
    "stencils in functions": lambda count: program(count, STENCIL, CALL),
    "exchanges in functions, work in the caller": lambda count: program(count, EXCHANGE, CALL + WORK + USE),
    "exchanges with nothing between": lambda count: program(count, EXCHANGE + WORK, CALL),
    "the program's own waits": lambda count: program(count, "", POSTED + WORK + USE),
    "broadcasts written out": lambda count: program(count, "", BROADCAST + WORK + USE),
    "stencils on swapped pointers": lambda count: program(count, "", SWAPPED, POINTERS, ALLOCATION),
    "broadcasts in functions": lambda count: program(count, BROADCAST + WORK + USE, CALL),
    "gathers that share their variables": lambda count: program(count, "", GATHER + WORK + USE).replace(
        "    MPI_Init(", "    int peer;\n    MPI_Status status;\n    MPI_Init("
    ),
    "messages that depend on data": lambda count: program(count, "", HANDED_ON + WORK + USE),
}


def cost(folder: Path, command: list[str | Path]) -> tuple[float, int]:
    """The least processor time over several turns, and the most memory, of the command and its children."""
    turns = []
    for _ in range(TURNS):
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        turns.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss))
    return min(turns)


def run(mpiweave: Path, work: Path) -> None:
    for shape, source in SHAPES.items():
        (work / "small.c").write_text(source(SMALL))
        (work / "large.c").write_text(source(10 * SMALL))
        print(f"{shape}: {10 * SMALL} against {SMALL}")
        for command in COMMANDS:
            small, large = (cost(work, [mpiweave, *command, name]) for name in ("small.c", "large.c"))
            print(
                f"  {' '.join(command):<40} time {large[0] / small[0]:5.1f} ({large[0]:.2f} s),"
                f" memory {large[1] / small[1]:4.1f}",
                flush=True,
            )
