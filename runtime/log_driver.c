/* A driver for mpiweave.h that logs each request: the place to start when writing one for a real switch.
 *
 *     cc -shared -fPIC log_driver.c -o log_driver.so
 *     mpirun -n 8 -x MPIWEAVE_DRIVER=$PWD/log_driver.so ./program
 *
 * Each request is one line on standard error, or appended to the file that MPIWEAVE_LOG names:
 *
 *     mpiweave: rank 0, phase 1: to 1 (slot 0, 65536 bytes), to 7 (slot -1, -1 bytes)
 *
 * A request replaces all of its source's outgoing circuits. Ranks call at different times and may want the same
 * receiver's port, so a real driver arbitrates. It may deny a circuit, but must not wait for another rank.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    int destination; /* a rank of MPI_COMM_WORLD */
    int slot;        /* the switch or time slot that the plan gives it, or -1 */
    double bytes;    /* what the source expects to send, or -1 */
} mpiweave_circuit;

typedef struct {
    int version; /* 1; later versions only append fields */
    int source, phase, count;
    const mpiweave_circuit *circuits; /* heaviest first; valid until the call returns */
} mpiweave_request;

/* Enough for one circuit's text: two ints, and a double of 17 digits with its exponent. */
enum { ROOM_PER_CIRCUIT = 96 };

void mpiweave_driver_reconfigure(const mpiweave_request *request);

void mpiweave_driver_reconfigure(const mpiweave_request *request) {
    const char *path = getenv("MPIWEAVE_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    char *line = malloc(((size_t)request->count + 1) * ROOM_PER_CIRCUIT), *end = line;
    int i;
    if (line) {
        end += sprintf(end, "mpiweave: rank %d, phase %d:", request->source, request->phase);
        for (i = 0; i < request->count; i++) {
            const mpiweave_circuit *circuit = &request->circuits[i];
            end += sprintf(end, "%s to %d (slot %d, %.17g bytes)", i ? "," : "", circuit->destination, circuit->slot,
                           circuit->bytes);
        }
        sprintf(end, "%s\n", request->count ? "" : " no circuits");
        /* One unbuffered write, so that the lines of different ranks do not mix. */
        if (log) setbuf(log, NULL);
        fputs(line, log ? log : stderr);
    }
    if (log) fclose(log);
    free(line);
}
