/* mpiweave.h, version 1: tells a circuit switch which peers this rank is about to send to.
 *
 * `mpiweave rewrite` writes this file and replaces it, so do not edit it. It needs no flag and no library.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * A block names its peers, then asks for circuits to them:
 *
 *     if (mpiweave_active()) {
 *         mpiweave_peer(MPI_COMM_WORLD, right, 8.0 * count);
 *         reconfigNetwork(1, 4);
 *     }
 *
 * MPIWEAVE_DRIVER  a shared library that exports mpiweave_driver_reconfigure. Without it a block costs one branch.
 * MPIWEAVE_PLAN    a configuration file from `mpiweave plan`, which gives each circuit its slot.
 *
 * Nothing here waits for another rank. Every name has a prefix, and the C library is reached without its headers,
 * so that no name or macro of the program can clash with this file.
 */
#ifndef MPIWEAVE_H
#define MPIWEAVE_H 1

/* The program's warning flags are meant for its own code. */
#if defined(__GNUC__) && __INCLUDE_LEVEL__ && !defined(MPIWEAVE_ANALYSIS)
#pragma GCC system_header
#endif

/* `mw_bytes` are sent an unknown number of times. The driver is told -1; the size still ranks the peers.
 * A size that is unknown ranks as 64 KiB, as it does in a plan. */
#define MPIWEAVE_REPEATED(mw_bytes) (-1.0 - (mw_bytes))
#define MPIWEAVE_UNKNOWN MPIWEAVE_REPEATED(65536.0)

/* Like mpiweave_active(), for a block that applies only under a condition, which is not tested without a driver. */
#define mpiweave_active_if(mw_condition) (mpiweave_active() && ((mw_condition) || mpiweave_cancel()))

/* Whether a macro expands as it did when the block was written. The compiler computes this. */
#define MPIWEAVE_QUOTED(mw_text) #mw_text
#if defined(__GNUC__) && !defined(MPIWEAVE_ANALYSIS)
#define MPIWEAVE_IS(mw_macro, mw_body) (!__builtin_strcmp(MPIWEAVE_QUOTED((mw_macro)), MPIWEAVE_QUOTED((mw_body))))
#else
#define MPIWEAVE_IS(mw_macro, mw_body) 1
#endif

/* Around code that reads a variable which the program sets, and reads, only under a condition. */
#if defined(MPIWEAVE_ANALYSIS) || !defined(__GNUC__) || (__GNUC__ < 5 && !defined(__clang__))
#define MPIWEAVE_QUIET (void)0
#define MPIWEAVE_END_QUIET (void)0
#else
#ifdef __clang__
#define MPIWEAVE_UNSET_WARNING _Pragma("GCC diagnostic ignored \"-Wconditional-uninitialized\"")
#else
#define MPIWEAVE_UNSET_WARNING _Pragma("GCC diagnostic ignored \"-Wmaybe-uninitialized\"")
#endif
#define MPIWEAVE_QUIET \
    _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wuninitialized\"") MPIWEAVE_UNSET_WARNING (void)0
#define MPIWEAVE_END_QUIET _Pragma("GCC diagnostic pop") (void)0
#endif

/* mw_runs runs of mw_length consecutive ranks, mw_stride apart from mw_first, each send mw_bytes to rank + mw_offset. */
typedef struct {
    int mw_first, mw_length, mw_stride, mw_runs, mw_offset;
    double mw_bytes;
} mpiweave_row;

#if defined(__has_include)
#if !__has_include(<mpi.h>)
#define MPIWEAVE_INERT 1
#endif
#endif
#if !defined(__GNUC__) && !defined(MPIWEAVE_INERT)
#define MPIWEAVE_INERT 1
#endif

#ifdef MPIWEAVE_INERT /* A build without MPI, or a compiler without weak symbols: blocks compile and never run. */

#define mpiweave_active() 0
#define mpiweave_cancel() 0
#define mpiweave_may_loop() 0
#define mpiweave_rank(mw_comm) 0
#define mpiweave_size(mw_comm) 1
#define mpiweave_shift(mw_comm, mw_axis, mw_distance) ((mw_axis) + (mw_distance))
#define mpiweave_cart_rank(mw_comm, mw_a, mw_b, mw_c, mw_d) ((mw_a) + (mw_b) + (mw_c) + (mw_d))
#define mpiweave_peer(mw_comm, mw_rank, mw_bytes) ((void)(mw_rank))
#define mpiweave_table(mw_rows, mw_count) ((void)(mw_rows))
#define reconfigNetwork(mw_phase, mw_degree) ((void)0)

#else

#include <mpi.h>

#define MPIWEAVE_FUNCTION static __inline__ __attribute__((__unused__))

/* The queries accept null handles, which a rank outside a communicator holds. */
MPIWEAVE_FUNCTION int mpiweave_rank(MPI_Comm mw_comm) {
    int mw_rank = 0;
    if (mw_comm != MPI_COMM_NULL) MPI_Comm_rank(mw_comm, &mw_rank);
    return mw_rank;
}

MPIWEAVE_FUNCTION int mpiweave_size(MPI_Comm mw_comm) {
    int mw_size = 1;
    if (mw_comm != MPI_COMM_NULL) MPI_Comm_size(mw_comm, &mw_size);
    return mw_size;
}

/* The destination that MPI_Cart_shift gives. */
MPIWEAVE_FUNCTION int mpiweave_shift(MPI_Comm mw_comm, int mw_axis, int mw_distance) {
    int mw_from = MPI_PROC_NULL, mw_to = MPI_PROC_NULL;
    if (mw_comm != MPI_COMM_NULL) MPI_Cart_shift(mw_comm, mw_axis, mw_distance, &mw_from, &mw_to);
    return mw_to;
}

/* The rank at those coordinates, of which MPI reads as many as the grid has axes. */
MPIWEAVE_FUNCTION int mpiweave_cart_rank(MPI_Comm mw_comm, int mw_a, int mw_b, int mw_c, int mw_d) {
    int mw_at[4], mw_rank = MPI_PROC_NULL;
    mw_at[0] = mw_a, mw_at[1] = mw_b, mw_at[2] = mw_c, mw_at[3] = mw_d;
    if (mw_comm != MPI_COMM_NULL) MPI_Cart_rank(mw_comm, mw_at, &mw_rank);
    return mw_rank;
}

MPIWEAVE_FUNCTION int mpiweave_type_size(MPI_Datatype mw_type) {
    int mw_size = 0;
    if (mw_type != MPI_DATATYPE_NULL) MPI_Type_size(mw_type, &mw_size);
    return mw_size < 0 ? 0 : mw_size;
}

#ifdef MPIWEAVE_ANALYSIS /* mpiweave itself reads the program. Blocks run only while it rehearses them. */

#ifdef MPIWEAVE_REHEARSAL
#define mpiweave_active() 1
void mpiweave_peer(MPI_Comm mw_comm, int mw_rank, double mw_bytes);
void reconfigNetwork(int mw_phase, int mw_degree);
#else
#define mpiweave_active() 0
#define mpiweave_peer(mw_comm, mw_rank, mw_bytes) ((void)(mw_rank))
#define reconfigNetwork(mw_phase, mw_degree) ((void)0)
#endif
#define mpiweave_cancel() 0
#define mpiweave_may_loop() 1
#define mpiweave_table(mw_rows, mw_count) ((void)(mw_rows))

#else

#include <errno.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What the driver sees as mpiweave_circuit and mpiweave_request. */
struct mpiweave_circuit_1 {
    int mw_destination, mw_slot;
    double mw_bytes;
};

struct mpiweave_request_1 {
    int mw_version, mw_source, mw_phase, mw_count;
    const struct mpiweave_circuit_1 *mw_circuits;
};

/* One of this rank's lines in the configuration file. Slot -1 leaves the pair to the packet network. */
struct mpiweave_planned_1 {
    int mw_phase, mw_destination, mw_slot;
};

struct mpiweave_state_1 {
    int mw_off, mw_busy, mw_errno, mw_rank, mw_size, mw_phase, mw_turns_left;
    int mw_wanted_count, mw_open_count, mw_planned_count;
    void (*mw_driver)(const struct mpiweave_request_1 *);
    struct mpiweave_circuit_1 *mw_wanted, *mw_open; /* each with room for every rank */
    int *mw_place;                                  /* by world rank: 1 + its index in mw_wanted, or 0 */
    struct mpiweave_planned_1 *mw_planned;
};

/* Weak, so that the linker keeps one for the process however many files include this. */
extern struct mpiweave_state_1 mpiweave_process_1;
__attribute__((__weak__, __visibility__("default"))) struct mpiweave_state_1 mpiweave_process_1;

/* The peers that the requests of one phase have named, and how many requests in a row have named no new one. */
#define MPIWEAVE_MOST_RECALLED 64
struct mpiweave_recall_1 {
    int mw_phase, mw_count, mw_returns;
    struct mpiweave_circuit_1 mw_peers[MPIWEAVE_MOST_RECALLED];
};

extern struct mpiweave_recall_1 mpiweave_recalled_1;
__attribute__((__weak__, __visibility__("default"))) struct mpiweave_recall_1 mpiweave_recalled_1;

#define MPIWEAVE_QUOTE(mw_text) MPIWEAVE_QUOTED(mw_text)
#define MPIWEAVE_SYMBOL(mw_name) __asm__(MPIWEAVE_QUOTE(__USER_LABEL_PREFIX__) mw_name)

extern char *mpiweave_getenv(const char *) MPIWEAVE_SYMBOL("getenv");
extern long mpiweave_strtol(const char *, char **, int) MPIWEAVE_SYMBOL("strtol");
extern void *mpiweave_fopen(const char *, const char *) MPIWEAVE_SYMBOL("fopen");
extern char *mpiweave_fgets(char *, int, void *) MPIWEAVE_SYMBOL("fgets");
extern int mpiweave_fclose(void *) MPIWEAVE_SYMBOL("fclose");
extern int mpiweave_dprintf(int, const char *, ...) MPIWEAVE_SYMBOL("dprintf");
/* Weak, so that the link needs no -ldl. Where they are not in the C library, MPI's own library brings them. */
extern void *mpiweave_dlopen(const char *, int) MPIWEAVE_SYMBOL("dlopen") __attribute__((__weak__));
extern void *mpiweave_dlsym(void *, const char *) MPIWEAVE_SYMBOL("dlsym") __attribute__((__weak__));
extern char *mpiweave_dlerror(void) MPIWEAVE_SYMBOL("dlerror") __attribute__((__weak__));

#ifdef __cplusplus
}
#endif

/* Every rank meets the same trouble, so only rank 0 speaks. */
MPIWEAVE_FUNCTION void mpiweave_warn(const char *mw_variable, const char *mw_why) {
    if (mpiweave_process_1.mw_rank == 0) mpiweave_dprintf(2, "mpiweave: %s is ignored: %s\n", mw_variable, mw_why);
}

/* Whether mw_line is mw_word and then exactly mw_count numbers. */
MPIWEAVE_FUNCTION int mpiweave_scan(char *mw_line, const char *mw_word, long *mw_numbers, int mw_count) {
    while (*mw_word)
        if (*mw_line++ != *mw_word++) return 0;
    while (mw_count-- > 0) {
        char *mw_start = mw_line;
        *mw_numbers = mpiweave_strtol(mw_start, &mw_line, 10);
        if (mw_line == mw_start || *mw_numbers < -1 || *mw_numbers > 2147483647L) return 0;
        mw_numbers++;
    }
    while (*mw_line == ' ' || *mw_line == '\t' || *mw_line == '\r' || *mw_line == '\n') mw_line++;
    return !*mw_line;
}

/* Keeps this rank's lines of an open configuration file. Returns why the file does not fit, or null. */
MPIWEAVE_FUNCTION const char *mpiweave_read_plan(struct mpiweave_state_1 *mw_state, void *mw_file) {
    char mw_line[128];
    long mw_numbers[4];
    int mw_lines = 0, mw_room = 0, mw_in_comment = 0;
    while (mpiweave_fgets(mw_line, (int)sizeof mw_line, mw_file)) {
        struct mpiweave_planned_1 *mw_entry;
        if (mw_in_comment || mw_line[0] == '#') {
            mw_in_comment = !__builtin_strchr(mw_line, '\n');
            continue;
        }
        if (mpiweave_scan(mw_line, "", mw_numbers, 0)) continue;
        if (++mw_lines == 1) {
            if (!mpiweave_scan(mw_line, "mpiweave-plan", mw_numbers, 1)) return "it is not a configuration file";
            if (mw_numbers[0] != 1) return "its version is not 1";
            continue;
        }
        if (mw_lines == 2) {
            if (!mpiweave_scan(mw_line, "ranks", mw_numbers, 1)) return "it gives no rank count";
            if (mw_numbers[0] != mw_state->mw_size) return "it was made for another rank count";
            continue;
        }
        if (!mpiweave_scan(mw_line, "", mw_numbers, 4)) return "a line is not: phase source destination slot";
        if (mw_numbers[2] < 0 || mw_numbers[2] >= mw_state->mw_size) return "it names a rank that does not exist";
        if (mw_numbers[1] != mw_state->mw_rank) continue;
        if (mw_state->mw_planned_count == mw_room) {
            void *mw_grown = __builtin_realloc(mw_state->mw_planned, (2 * (unsigned)mw_room + 16) * sizeof *mw_entry);
            if (!mw_grown) return "there is no memory for it";
            mw_state->mw_planned = (struct mpiweave_planned_1 *)mw_grown;
            mw_room = 2 * mw_room + 16;
        }
        mw_entry = &mw_state->mw_planned[mw_state->mw_planned_count++];
        mw_entry->mw_phase = (int)mw_numbers[0];
        mw_entry->mw_destination = (int)mw_numbers[2];
        mw_entry->mw_slot = (int)mw_numbers[3];
    }
    return mw_lines < 2 ? "it is not a configuration file" : (const char *)0;
}

MPIWEAVE_FUNCTION void mpiweave_load_plan(struct mpiweave_state_1 *mw_state) {
    const char *mw_path = mpiweave_getenv("MPIWEAVE_PLAN"), *mw_why = "it cannot be opened";
    void *mw_file;
    if (!mw_path || !*mw_path) return;
    mw_file = mpiweave_fopen(mw_path, "r");
    if (mw_file) {
        mw_why = mpiweave_read_plan(mw_state, mw_file);
        mpiweave_fclose(mw_file);
    }
    if (mw_why) {
        mw_state->mw_planned_count = 0;
        mpiweave_warn("MPIWEAVE_PLAN", mw_why);
    }
}

/* Returns why the driver cannot be used, or null. */
MPIWEAVE_FUNCTION const char *mpiweave_load_driver(struct mpiweave_state_1 *mw_state, const char *mw_path) {
    const int mw_bind_now = 2; /* RTLD_NOW */
    unsigned mw_ranks = (unsigned)mw_state->mw_size;
    void *mw_library, *mw_entry;
    if (!mpiweave_dlopen || !mpiweave_dlsym || !mpiweave_dlerror) return "this program cannot load libraries";
    mw_library = mpiweave_dlopen(mw_path, mw_bind_now);
    if (!mw_library) {
        const char *mw_why = mpiweave_dlerror();
        return mw_why ? mw_why : "it cannot be loaded";
    }
    mw_entry = mpiweave_dlsym(mw_library, "mpiweave_driver_reconfigure");
    if (!mw_entry) return "it does not export mpiweave_driver_reconfigure";
    mw_state->mw_wanted = (struct mpiweave_circuit_1 *)__builtin_calloc(mw_ranks, sizeof *mw_state->mw_wanted);
    mw_state->mw_open = (struct mpiweave_circuit_1 *)__builtin_calloc(mw_ranks, sizeof *mw_state->mw_open);
    mw_state->mw_place = (int *)__builtin_calloc(mw_ranks, sizeof *mw_state->mw_place);
    if (!mw_state->mw_wanted || !mw_state->mw_open || !mw_state->mw_place) return "there is no memory for it";
    __builtin_memcpy(&mw_state->mw_driver, &mw_entry, sizeof mw_entry);
    return (const char *)0;
}

/* Ends a block. Returns 0. */
MPIWEAVE_FUNCTION int mpiweave_cancel(void) {
    errno = mpiweave_process_1.mw_errno;
    __sync_lock_release(&mpiweave_process_1.mw_busy);
    return 0;
}

/* Takes the state until reconfigNetwork gives it back. A thread that finds it taken skips its block. */
MPIWEAVE_FUNCTION int mpiweave_enter(struct mpiweave_state_1 *mw_state) {
    int mw_started = 0, mw_finished = 0;
    if (__sync_lock_test_and_set(&mw_state->mw_busy, 1)) return 0;
    mw_state->mw_errno = errno;
    mw_state->mw_turns_left = 1 << 24;
    MPI_Initialized(&mw_started);
    MPI_Finalized(&mw_finished);
    if (mw_started && !mw_finished && !mw_state->mw_driver && !mw_state->mw_off) {
        const char *mw_path = mpiweave_getenv("MPIWEAVE_DRIVER");
        if (mw_path && *mw_path) {
            const char *mw_why;
            mw_state->mw_rank = mpiweave_rank(MPI_COMM_WORLD);
            mw_state->mw_size = mpiweave_size(MPI_COMM_WORLD);
            mw_why = mpiweave_load_driver(mw_state, mw_path);
            if (mw_why) mpiweave_warn("MPIWEAVE_DRIVER", mw_why);
            else mpiweave_load_plan(mw_state);
        }
        mw_state->mw_off = !mw_state->mw_driver;
    }
    return (mw_state->mw_driver && !mw_finished) || mpiweave_cancel();
}

#define mpiweave_active() (!mpiweave_process_1.mw_off && mpiweave_enter(&mpiweave_process_1))

/* Bounds a loop that the program itself may never run, and that might not end. */
MPIWEAVE_FUNCTION int mpiweave_may_loop(void) {
    return mpiweave_process_1.mw_turns_left > 0 && mpiweave_process_1.mw_turns_left--;
}

/* The world rank that a send to mw_rank reaches, or -1. */
MPIWEAVE_FUNCTION int mpiweave_world_rank(MPI_Comm mw_comm, int mw_rank) {
    MPI_Group mw_group, mw_world;
    int mw_inter = 0, mw_members = 0, mw_found = MPI_UNDEFINED;
    if (mw_rank < 0 || mw_comm == MPI_COMM_NULL) return -1;
    if (mw_comm == MPI_COMM_WORLD) return mw_rank < mpiweave_process_1.mw_size ? mw_rank : -1;
    MPI_Comm_test_inter(mw_comm, &mw_inter);
    if (mw_inter) MPI_Comm_remote_group(mw_comm, &mw_group);
    else MPI_Comm_group(mw_comm, &mw_group);
    MPI_Comm_group(MPI_COMM_WORLD, &mw_world);
    MPI_Group_size(mw_group, &mw_members);
    if (mw_rank < mw_members) MPI_Group_translate_ranks(mw_group, 1, &mw_rank, mw_world, &mw_found);
    MPI_Group_free(&mw_group);
    MPI_Group_free(&mw_world);
    return mw_found == MPI_UNDEFINED ? -1 : mw_found;
}

MPIWEAVE_FUNCTION double mpiweave_weight(double mw_bytes) { return mw_bytes < 0 ? -1 - mw_bytes : mw_bytes; }

/* Names a peer. MPI_PROC_NULL, absent ranks and the caller itself are ignored, and repeats add up.
 * Inlined, it makes GCC warn that a peer which the program sets under a condition may be unset. */
static __attribute__((__unused__, __noinline__)) void mpiweave_peer(MPI_Comm mw_comm, int mw_rank, double mw_bytes) {
    struct mpiweave_state_1 *mw_state = &mpiweave_process_1;
    struct mpiweave_circuit_1 *mw_circuit;
    int mw_to = mpiweave_world_rank(mw_comm, mw_rank);
    double mw_sum;
    if (mw_to < 0 || mw_to == mw_state->mw_rank) return;
    if (!mw_state->mw_place[mw_to]) {
        mw_circuit = &mw_state->mw_wanted[mw_state->mw_wanted_count++];
        mw_state->mw_place[mw_to] = mw_state->mw_wanted_count;
        mw_circuit->mw_destination = mw_to;
        mw_circuit->mw_slot = -1;
        mw_circuit->mw_bytes = 0;
    }
    mw_circuit = &mw_state->mw_wanted[mw_state->mw_place[mw_to] - 1];
    mw_sum = mpiweave_weight(mw_circuit->mw_bytes) + mpiweave_weight(mw_bytes);
    /* Empty messages come to nothing, however often they are sent. */
    mw_circuit->mw_bytes = mw_circuit->mw_bytes < 0 || mw_bytes < -1 ? MPIWEAVE_REPEATED(mw_sum) : mw_sum;
}

/* Names the peers that a table gives this rank. */
MPIWEAVE_FUNCTION void mpiweave_table(const mpiweave_row *mw_rows, int mw_count) {
    for (; mw_count > 0; mw_count--, mw_rows++) {
        int mw_along = mpiweave_process_1.mw_rank - mw_rows->mw_first;
        if (mw_along >= 0 && mw_along / mw_rows->mw_stride < mw_rows->mw_runs &&
            mw_along % mw_rows->mw_stride < mw_rows->mw_length)
            mpiweave_peer(MPI_COMM_WORLD, mpiweave_process_1.mw_rank + mw_rows->mw_offset,
                          mw_rows->mw_bytes < 0 ? MPIWEAVE_UNKNOWN : mw_rows->mw_bytes);
    }
}

/* The plan fits if it lists every wanted peer in this phase. Then they get its slots, and 1 is returned. */
MPIWEAVE_FUNCTION int mpiweave_assign_slots(struct mpiweave_state_1 *mw_state, int mw_phase) {
    int mw_index, mw_listed = 0, mw_fits;
    for (mw_index = 0; mw_index < mw_state->mw_planned_count; mw_index++) {
        const struct mpiweave_planned_1 *mw_entry = &mw_state->mw_planned[mw_index];
        int mw_place = mw_state->mw_place[mw_entry->mw_destination];
        if (mw_entry->mw_phase != mw_phase || !mw_place) continue;
        mw_state->mw_wanted[mw_place - 1].mw_slot = mw_entry->mw_slot;
        mw_listed++;
    }
    mw_fits = mw_listed == mw_state->mw_wanted_count;
    for (mw_index = 0; !mw_fits && mw_index < mw_state->mw_wanted_count; mw_index++)
        mw_state->mw_wanted[mw_index].mw_slot = -1;
    return mw_fits;
}

/* A total that is unknown comes from a loop without a known end, so it outweighs any that is known. */
MPIWEAVE_FUNCTION int mpiweave_outweighs(double mw_left, double mw_right) {
    if ((mw_left < 0) != (mw_right < 0)) return mw_left < 0;
    return mpiweave_weight(mw_left) > mpiweave_weight(mw_right);
}

/* Cuts the wanted peers down to those that get circuits: the plan's, or else the heaviest, and of equals the first. */
MPIWEAVE_FUNCTION void mpiweave_choose(struct mpiweave_state_1 *mw_state, int mw_phase, int mw_degree) {
    struct mpiweave_circuit_1 *mw_wanted = mw_state->mw_wanted;
    int mw_planned = mpiweave_assign_slots(mw_state, mw_phase), mw_kept = 0, mw_index;
    for (mw_index = 0; mw_index < mw_state->mw_wanted_count; mw_index++) {
        struct mpiweave_circuit_1 mw_next = mw_wanted[mw_index];
        int mw_at = mw_kept;
        mw_state->mw_place[mw_next.mw_destination] = 0;
        if (mw_planned && mw_next.mw_slot < 0) continue;
        for (; mw_at > 0 && mpiweave_outweighs(mw_next.mw_bytes, mw_wanted[mw_at - 1].mw_bytes); mw_at--)
            mw_wanted[mw_at] = mw_wanted[mw_at - 1];
        mw_wanted[mw_at] = mw_next;
        if (mw_kept < mw_degree) mw_kept++;
    }
    mw_state->mw_wanted_count = mw_kept;
}

/* Whether the open circuits will do. Within a phase, those that the moment does not need stay open. */
MPIWEAVE_FUNCTION int mpiweave_unchanged(const struct mpiweave_state_1 *mw_state, int mw_phase) {
    int mw_index, mw_open = 0;
    for (mw_index = 0; mw_index < mw_state->mw_wanted_count; mw_index++)
        mw_state->mw_place[mw_state->mw_wanted[mw_index].mw_destination] = mw_index + 1;
    for (mw_index = 0; mw_index < mw_state->mw_open_count; mw_index++) {
        int mw_place = mw_state->mw_place[mw_state->mw_open[mw_index].mw_destination];
        mw_open += mw_place && mw_state->mw_wanted[mw_place - 1].mw_slot == mw_state->mw_open[mw_index].mw_slot;
    }
    for (mw_index = 0; mw_index < mw_state->mw_wanted_count; mw_index++)
        mw_state->mw_place[mw_state->mw_wanted[mw_index].mw_destination] = 0;
    return mw_open == mw_state->mw_wanted_count &&
           (mw_open == mw_state->mw_open_count || mw_phase == mw_state->mw_phase);
}

/* Notes a change of circuits. Once a phase keeps going back to earlier peers, it asks for all of them if they fit. */
MPIWEAVE_FUNCTION void mpiweave_settle(struct mpiweave_state_1 *mw_state, int mw_phase, int mw_degree) {
    const int mw_most_returns = 16;
    struct mpiweave_recall_1 *mw_recall = &mpiweave_recalled_1;
    int mw_index, mw_at;
    if (mw_phase != mw_recall->mw_phase) mw_recall->mw_count = mw_recall->mw_returns = 0;
    mw_recall->mw_phase = mw_phase;
    if (mw_recall->mw_count > mw_degree || mw_recall->mw_count == MPIWEAVE_MOST_RECALLED) return;
    for (mw_index = 0; mw_index < mw_state->mw_wanted_count; mw_index++) {
        const struct mpiweave_circuit_1 *mw_circuit = &mw_state->mw_wanted[mw_index];
        for (mw_at = 0; mw_at < mw_recall->mw_count; mw_at++)
            if (mw_recall->mw_peers[mw_at].mw_destination == mw_circuit->mw_destination) break;
        if (mw_at == MPIWEAVE_MOST_RECALLED) return;
        if (mw_at == mw_recall->mw_count) mw_recall->mw_count++, mw_recall->mw_returns = -1;
        mw_recall->mw_peers[mw_at] = *mw_circuit;
    }
    if (++mw_recall->mw_returns < mw_most_returns) return; /* a new peer has just started the count again */
    mw_state->mw_wanted_count = 0;
    for (mw_at = 0; mw_at < mw_recall->mw_count; mw_at++)
        mpiweave_peer(MPI_COMM_WORLD, mw_recall->mw_peers[mw_at].mw_destination,
                      MPIWEAVE_REPEATED(mpiweave_weight(mw_recall->mw_peers[mw_at].mw_bytes)));
    mpiweave_choose(mw_state, mw_phase, mw_degree);
}

/* Replaces this rank's circuits by at most mw_degree, to the peers named since mpiweave_active(). */
MPIWEAVE_FUNCTION void reconfigNetwork(int mw_phase, int mw_degree) {
    struct mpiweave_state_1 *mw_state = &mpiweave_process_1;
    if (!mw_state->mw_driver) return;
    mpiweave_choose(mw_state, mw_phase, mw_degree);
    if (!mpiweave_unchanged(mw_state, mw_phase)) {
        struct mpiweave_request_1 mw_request;
        int mw_index;
        if (!mw_state->mw_planned_count) mpiweave_settle(mw_state, mw_phase, mw_degree);
        for (mw_index = 0; mw_index < mw_state->mw_wanted_count; mw_index++) {
            mw_state->mw_open[mw_index] = mw_state->mw_wanted[mw_index];
            if (mw_state->mw_open[mw_index].mw_bytes < 0) mw_state->mw_open[mw_index].mw_bytes = -1;
        }
        mw_state->mw_open_count = mw_state->mw_wanted_count;
        mw_request.mw_version = 1;
        mw_request.mw_source = mw_state->mw_rank;
        mw_request.mw_phase = mw_phase;
        mw_request.mw_count = mw_state->mw_open_count;
        mw_request.mw_circuits = mw_state->mw_open;
        mw_state->mw_driver(&mw_request);
    }
    mw_state->mw_phase = mw_phase;
    mw_state->mw_wanted_count = 0;
    mpiweave_cancel();
}

#endif /* MPIWEAVE_ANALYSIS */
#endif /* MPIWEAVE_INERT */
#endif /* MPIWEAVE_H */
