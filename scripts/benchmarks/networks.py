"""Planning beside `matrix` at 32,768 ranks, the simulator's rate, and slots on a torus beside their lower bounds."""

import json
import os
import resource
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

SYN = Path(__file__).resolve().parents[2] / "fixtures/syn/main.c"
TURNS = 3

HALO = """#include <mpi.h>
static double out[6][8192], in[6][8192];
int main(int argc, char **argv) {
    int size, dims[3] = {0, 0, 0}, periods[3] = {PERIODIC, PERIODIC, PERIODIC}, peers[6];
    MPI_Comm mesh;
    MPI_Request requests[12];
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Dims_create(size, 3, dims);
    MPI_Cart_create(MPI_COMM_WORLD, 3, dims, periods, 0, &mesh);
    for (int axis = 0; axis < 3; axis++) MPI_Cart_shift(mesh, axis, 1, &peers[2 * axis], &peers[2 * axis + 1]);
    for (int step = 0; step < 100; step++) {
        for (int i = 0; i < 6; i++) MPI_Irecv(in[i], 8192, MPI_DOUBLE, peers[i], 0, mesh, &requests[i]);
        for (int i = 0; i < 6; i++) MPI_Isend(out[i], 8192, MPI_DOUBLE, peers[i], 0, mesh, &requests[6 + i]);
        MPI_Waitall(12, requests, MPI_STATUSES_IGNORE);
    }
    return MPI_Finalize();
}
"""

ON_A_TORUS: dict[str, Callable[[int], Iterable[int]]] = {
    "hypercube": lambda node: (node ^ 1 << bit for bit in range(6)),
    "shuffle-exchange": lambda node: (node ^ 1, (node << 1 | node >> 5) % 64),
    "transpose": lambda node: (node % 8 * 8 + node // 8,),
    "all-to-all": lambda _: range(64),
}


def processor_time(*command: str | Path) -> tuple[float, bytes]:
    """The least processor time of a few runs on one thread, and the command's output."""
    least = float("inf")
    for _ in range(TURNS):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run(command, check=True, capture_output=True, env={**os.environ, "RAYON_NUM_THREADS": "1"})
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        least = min(least, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return least, done.stdout


def planning(mpiweave: Path, work: Path) -> None:
    (halo := work / "halo.c").write_text(HALO)
    programs: dict[str, list[str | Path]] = {
        "periodic 3-D halo": [halo, "-DPERIODIC=1"],
        "3-D halo with edges": [halo, "-DPERIODIC=0"],
        "syn": [SYN],
    }
    for name, source in programs.items():
        common = [*source, "--ranks", "32768", "--collectives", "none", "--format", "csv"]
        matrix = processor_time(mpiweave, "matrix", *common)[0]
        for switches in 4, 6:
            plan = processor_time(mpiweave, "plan", *common, "--network", f"ocs,switches={switches}")[0]
            print(f"{name}, 32,768 ranks, {switches} switches: plan takes {plan / matrix:.1f} times as long as matrix")


def simulating(mpiweave: Path) -> None:
    for ranks, steps in (64, 1000), (4096, 20):
        options = ["--ranks", str(ranks), "--collectives", "none", "--format", "json", "--", "--steps", str(steps)]
        seconds, output = processor_time(mpiweave, "simulate", SYN, *options)
        result = json.loads(output)
        rate = result["runs"] * result["policies"]["planned"]["messages"] / seconds
        print(f"syn, {ranks} ranks: {rate / 1e6:.1f} million messages simulated a second, on one thread")


def routing(mpiweave: Path, work: Path) -> None:
    for name, peers in ON_A_TORUS.items():
        rows = (f"{node},{peer},1,1000000\n" for node in range(64) for peer in set(peers(node)))
        (demand := work / f"{name}.csv").write_text("source,destination,messages,bytes\n" + "".join(rows))
        command = ["plan", str(demand), "--network", "tdm-torus,shape=8x8,slots=100", "--format", "json"]
        (phase,) = json.loads(subprocess.run([mpiweave, *command], check=True, capture_output=True).stdout)["phases"]
        print(f"{name} on 8x8: {phase['slots']} slots, with a lower bound of {phase['lower_bound']}")


def run(mpiweave: Path, work: Path) -> None:
    planning(mpiweave, work)
    simulating(mpiweave)
    routing(mpiweave, work)
