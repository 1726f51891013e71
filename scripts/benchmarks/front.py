"""What reading a program costs beside the compiler's own stages, and how that grows with the source."""

import resource
import subprocess
from pathlib import Path

TURNS = 5
HEADERS = "".join(f"#include <{name}.h>\n" for name in ("math", "mpi", "stdio", "stdlib", "string"))
FUNCTION = """
struct field{n} {{ int cells; double *values; }};
double relax{n}(struct field{n} *field, int steps)
{{
    double change = 0;
    for (int step = 0; step < steps; step++)
        for (int i = 1; i < field->cells - 1; i++) {{
            double mean = (field->values[i - 1] + field->values[i + 1]) / 2;
            change = fmax(change, fabs(mean - field->values[i]));
            field->values[i] = mean;
        }}
    if (change > {n})
        printf("field {n}: %g\\n", change);
    return change;
}}
"""
MAIN = "int main(void) { MPI_Init(0, 0); MPI_Barrier(MPI_COMM_WORLD); return MPI_Finalize(); }\n"


def processor_seconds(folder: Path, *command: str | Path) -> float:
    """The least time, over several turns, that the command and its children spend on a processor."""
    turns = []
    for _ in range(TURNS):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        turns.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(turns)


def run(mpiweave: Path, work: Path) -> None:
    seconds = {}
    for functions in 10, 1_000, 10_000:
        name = f"front-{functions}.c"
        source = HEADERS + "".join(FUNCTION.format(n=n) for n in range(functions)) + MAIN
        (work / name).write_text(source)
        # With nothing to remove, this reads the program and does little else.
        seconds[functions] = processor_seconds(work, mpiweave, "rewrite", "--remove", name)
        preprocessing = processor_seconds(work, "mpicc.openmpi", "-E", name)
        checking = processor_seconds(work, "mpicc.openmpi", "-fsyntax-only", name)
        print(
            f"reading {source.count(chr(10))} lines takes {seconds[functions] / preprocessing:.2f} times as long as"
            f" mpicc -E, and {seconds[functions] / checking:.2f} times as long as mpicc -fsyntax-only"
        )
    print(f"ten times the source takes {seconds[10_000] / seconds[1_000]:.1f} times as long to read")
