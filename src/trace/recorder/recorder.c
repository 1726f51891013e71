/* The library that `mpiweave trace` preloads. It stands between a program and its MPI, and appends a record of each
 * call to one file a rank. docs/traces.md gives the format.
 *
 * Invariants:
 * - It sends no message, and never reads or writes a message buffer.
 * - It keeps nothing for each request or call: it writes handles as they are, and the reader pairs them up.
 * - Its lock is never held during a call that can block.
 *
 * The parts are one translation unit, so that the path of a call is inlined and only the MPI names are exported. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <unwind.h>

#define LIST(...) __VA_ARGS__

#include "log.h"

#include "real.h"

#include "sites.h"

#include "communicators.h"

#include "calls.h"

#include "collectives.h"
#include "completions.h"
#include "messages.h"

/* Handles differ between the two families, so the first call that takes one would crash. */
static void require_the_same_mpi(void) {
    static char version[1 << 14];
    int length;
    if (PMPI_Get_library_version(version, &length) != MPI_SUCCESS) return;
#ifdef OPEN_MPI
    if (!strstr(version, "MPICH")) return;
#else
    if (!strstr(version, "Open MPI")) return;
#endif
    fprintf(stderr, "mpiweave: the recorder was built for another MPI than this program's, which is %.*s\n"
                    "mpiweave: name the program's compiler with --mpicc\n", (int)strcspn(version, ",\n"), version);
    _exit(2);
}

static int start_recording(int result) {
    const char *folder = getenv("MPIWEAVE_TRACE");
    int rank, size, level;
    if (result != MPI_SUCCESS || !folder || header) return result;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &size);
    PMPI_Query_thread(&level);
    threaded = level == MPI_THREAD_MULTIPLE;
    open_log(folder, rank, size);
    if (recording) start_communicators();
    return result;
}

int MPI_Init(int *argc, char ***argv) {
    require_the_same_mpi();
    return start_recording(REAL(MPI_Init)(argc, argv));
}
SECOND_NAME(MPI_Init)

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    require_the_same_mpi();
    return start_recording(REAL(MPI_Init_thread)(argc, argv, required, provided));
}
SECOND_NAME(MPI_Init_thread)

/* The log stays open through the real call, in which a library's attribute callbacks may still communicate. */
int MPI_Finalize(void) {
    if (recording) header->finished = now();
    int result = REAL(MPI_Finalize)();
    close_log();
    return result;
}
SECOND_NAME(MPI_Finalize)
