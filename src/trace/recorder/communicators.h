/* Numbers communicators and windows, and records their members as world ranks.
 *
 * A communicator is defined when it is created, with its parent. All members create a parent's children in the same
 * order, which lets the reader tell duplicates apart without any message between the ranks. */

enum { WORLD = 1 };

static int communicator_key, window_key;
static uint32_t communicators_defined, communicators_freed;
static MPI_Group world_group;

/* A handle may be used again once it is freed. MPI may hold its own lock here, so this takes none. */
static int forget_communicator(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)value, (void)state;
    __atomic_add_fetch(&communicators_freed, 1, __ATOMIC_RELAXED);
    return MPI_SUCCESS;
}

typedef struct {
    int size, *world;
} Members;

/* Frees the group. */
static Members members_of(MPI_Group group) {
    Members members = {0, NULL};
    PMPI_Group_size(group, &members.size);
    members.world = malloc(2 * sizeof(int) * (size_t)members.size + 1);
    if (members.world) {
        int *own = members.world + members.size;
        for (int i = 0; i < members.size; i++) own[i] = i;
        PMPI_Group_translate_ranks(group, members.size, own, world_group, members.world);
    } else {
        members.size = 0;
        give_up(strerror(ENOMEM));
    }
    PMPI_Group_free(&group);
    return members;
}

/* As runs of (count, first, stride), up to a count of 0: the rows and columns of a grid are one run each. */
static void put_members(Members members) {
    for (int first = 0, end; first < members.size; first = end) {
        int64_t stride = first + 1 < members.size ? (int64_t)members.world[first + 1] - members.world[first] : 0;
        for (end = first + 1; end < members.size && members.world[end] - members.world[end - 1] == stride;) end++;
        reserve(RECORD_ROOM);
        put((uint64_t)(end - first));
        put_signed(members.world[first]);
        put_signed(stride);
    }
    reserve(RECORD_ROOM);
    put(0);
    free(members.world);
}

static uint32_t define_members(uint32_t parent, Members local, Members remote) {
    lock();
    record(COMMUNICATOR);
    put(parent);
    put_members(local);
    put_members(remote);
    commit();
    uint32_t number = ++communicators_defined;
    unlock();
    return number;
}

static uint32_t define_communicator(MPI_Comm comm, uint32_t parent) {
    MPI_Group group;
    int inter;
    PMPI_Comm_group(comm, &group);
    Members local = members_of(group), remote = {0, NULL};
    PMPI_Comm_test_inter(comm, &inter);
    if (inter) {
        PMPI_Comm_remote_group(comm, &group);
        remote = members_of(group);
    }
    uint32_t number = define_members(parent, local, remote);
    PMPI_Comm_set_attr(comm, communicator_key, (void *)(uintptr_t)number);
    return number;
}

static inline uint32_t communicator_number(MPI_Comm comm) {
    static __thread __attribute__((tls_model("initial-exec"))) struct {
        MPI_Comm comm;
        uint32_t number, freed;
    } last;
    if (comm == MPI_COMM_WORLD) return WORLD;
    uint32_t freed = __atomic_load_n(&communicators_freed, __ATOMIC_RELAXED);
    if (!last.number || last.comm != comm || last.freed != freed) {
        void *value;
        int found;
        PMPI_Comm_get_attr(comm, communicator_key, &value, &found);
        last.number = found ? (uint32_t)(uintptr_t)value : define_communicator(comm, 0);
        last.comm = comm;
        last.freed = freed;
    }
    return last.number;
}

static uint32_t window_number(MPI_Win win) {
    void *value;
    int found;
    PMPI_Win_get_attr(win, window_key, &value, &found);
    if (found) return (uint32_t)(uintptr_t)value;
    MPI_Group group;
    PMPI_Win_get_group(win, &group);
    /* Only some ranks define a window, so it must not count among the children of a communicator. */
    uint32_t number = define_members(UINT32_MAX, members_of(group), (Members){0, NULL});
    PMPI_Win_set_attr(win, window_key, (void *)(uintptr_t)number);
    return number;
}

static void start_communicators(void) {
    PMPI_Comm_group(MPI_COMM_WORLD, &world_group);
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget_communicator, &communicator_key, NULL);
    PMPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN, &window_key, NULL);
    communicators_defined = WORLD;
}

#define CONSTRUCTOR(name, parent, parameters, arguments)                                                            \
    int MPI_##name(MPI_Comm comm, LIST parameters, MPI_Comm *created) {                                             \
        int result = REAL(MPI_##name)(comm, LIST arguments, created);                                               \
        if (recording && result == MPI_SUCCESS && *created != MPI_COMM_NULL) define_communicator(*created, parent); \
        return result;                                                                                              \
    }                                                                                                               \
    SECOND_NAME(MPI_##name)
#define CHILD(name, parameters, arguments) CONSTRUCTOR(name, communicator_number(comm), parameters, arguments)

int MPI_Comm_dup(MPI_Comm comm, MPI_Comm *created) {
    int result = REAL(MPI_Comm_dup)(comm, created);
    if (recording && result == MPI_SUCCESS) define_communicator(*created, communicator_number(comm));
    return result;
}
SECOND_NAME(MPI_Comm_dup)

CHILD(Comm_dup_with_info, (MPI_Info info), (info))
CHILD(Comm_create, (MPI_Group group), (group))
CHILD(Comm_create_group, (MPI_Group group, int tag), (group, tag))
CHILD(Comm_split, (int colour, int key), (colour, key))
CHILD(Comm_split_type, (int type, int key, MPI_Info info), (type, key, info))
CHILD(Cart_create, (int axes, const int sizes[], const int periods[], int reorder), (axes, sizes, periods, reorder))
CHILD(Cart_sub, (const int kept[]), (kept))
CHILD(Graph_create, (int count, const int index[], const int edges[], int reorder), (count, index, edges, reorder))
CHILD(Dist_graph_create,
      (int count, const int from[], const int degrees[], const int to[], const int *weights, MPI_Info info,
       int reorder),
      (count, from, degrees, to, weights, info, reorder))
CHILD(Dist_graph_create_adjacent,
      (int in, const int from[], const int *in_weights, int out, const int to[], const int *out_weights, MPI_Info info,
       int reorder),
      (in, from, in_weights, out, to, out_weights, info, reorder))
CHILD(Intercomm_merge, (int high), (high))
/* The two sides have different parents. */
CONSTRUCTOR(Intercomm_create, 0, (int leader, MPI_Comm bridge, int other, int tag), (leader, bridge, other, tag))
