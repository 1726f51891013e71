/* Wraps collectives, in their blocking, immediate and persistent forms. A record holds what the rank supplies: one
 * block, or a share for each destination. Arguments that MPI ignores at this rank are never looked at. */

enum Collective {
    BARRIER, BROADCAST, REDUCE, ALLREDUCE, SCAN, GATHER, ALLGATHER, SCATTER, ALLTOALL, REDUCE_SCATTER, NEIGHBOURHOOD
};

/* How a root is written: these, or FIRST_ROOT plus its rank. */
enum { NO_ROOT, THIS_RANK, FIRST_ROOT };

static int is_inter(MPI_Comm comm) {
    int inter;
    PMPI_Comm_test_inter(comm, &inter);
    return inter;
}

static int rank_in(MPI_Comm comm) {
    int rank;
    PMPI_Comm_rank(comm, &rank);
    return rank;
}

static int is_root(int root, MPI_Comm comm) { return root == MPI_ROOT || (root == rank_in(comm) && !is_inter(comm)); }

static int destinations(MPI_Comm comm) {
    int size;
    if (is_inter(comm)) PMPI_Comm_remote_size(comm, &size);
    else PMPI_Comm_size(comm, &size);
    return size;
}

static __attribute__((noinline)) void put_head(int mode, const Call *call, int kind, const int *root,
                                               const MPI_Request *request) {
    record(COLLECTIVE | mode);
    put(call->communicator);
    put((uint64_t)kind);
    put(!root || *root == MPI_PROC_NULL ? NO_ROOT : *root == MPI_ROOT ? THIS_RANK : FIRST_ROOT + (uint64_t)*root);
    if (request) put_request(*request);
}

static __attribute__((noinline)) void put_share(int destination, uint64_t bytes) {
    if (!bytes || destination < 0) return;
    reserve(RECORD_ROOM);
    put_rank_or_tag(destination);
    put(bytes);
}

/* The ranks that a neighbourhood collective sends to, in the order of its buffers. The caller frees them. */
static int *neighbours_of(MPI_Comm comm, int *count) {
    int topology, sources = 0, weighted;
    PMPI_Topo_test(comm, &topology);
    if (topology == MPI_CART) PMPI_Cartdim_get(comm, count), *count *= 2;
    else if (topology == MPI_GRAPH) PMPI_Graph_neighbors_count(comm, rank_in(comm), count);
    else PMPI_Dist_graph_neighbors_count(comm, &sources, count, &weighted);
    int *ranks = malloc(2 * sizeof(int) * (size_t)(*count + sources) + 1);
    if (!ranks) {
        give_up(strerror(ENOMEM));
        *count = 0;
    } else if (topology == MPI_CART) {
        for (int axis = 0; 2 * axis < *count; axis++)
            PMPI_Cart_shift(comm, axis, 1, ranks + 2 * axis, ranks + 2 * axis + 1);
    } else if (topology == MPI_GRAPH) {
        PMPI_Graph_neighbors(comm, rank_in(comm), *count, ranks);
    } else {
        int *weights = ranks + *count, *from = weights + *count;
        PMPI_Dist_graph_neighbors(comm, sources, from, from + sources, *count, ranks, weights);
    }
    return ranks;
}

/* Each writes a call's record, given `mode` and `pending`. In SHARES and NEIGHBOURS, `bytes` is of the `i`th. */
#define BLOCK(kind, root, bytes) put_head(mode, &call, kind, root, pending), put(bytes)
#define ROOTED(kind, bytes) BLOCK(kind, &root, root == MPI_PROC_NULL ? 0 : (bytes))
#define SHARES(kind, root, count, bytes)                                  \
    put_head(mode | LISTED, &call, kind, root, pending);                  \
    for (int i = 0, shares = count; i < shares; i++) put_share(i, bytes); \
    put(0)
#define NEIGHBOURS(bytes)                                             \
    int degree, *neighbours = neighbours_of(comm, &degree);           \
    put_head(mode | LISTED, &call, NEIGHBOURHOOD, NULL, pending);     \
    for (int i = 0; i < degree; i++) put_share(neighbours[i], bytes); \
    put(0);                                                           \
    free(neighbours)

#define FORM(name, form, request, parameters, arguments, ...) \
    WRAP(name, parameters, arguments, const int mode = form; const MPI_Request *pending = request; __VA_ARGS__)

#define PERSISTENT_AS(name, parameters, arguments, ...)                                     \
    FORM(name, PERSISTENT, request, (LIST parameters, MPI_Info info, MPI_Request *request), \
         (LIST arguments, info, request), __VA_ARGS__)
#if defined HAS_MPI_4_SENDS
#define PERSISTENT_FORM(name, ...) PERSISTENT_AS(MPI_##name, __VA_ARGS__)
#elif defined OMPI_HAVE_MPI_EXT_PCOLLREQ
#define PERSISTENT_FORM(name, ...) PERSISTENT_AS(MPIX_##name, __VA_ARGS__)
#else
#define PERSISTENT_FORM(name, ...)
#endif

#define FORMS(Name, name, suffix, parameters, arguments, ...)                                                         \
    FORM(MPI_##Name##suffix, BLOCKING, NULL, parameters, arguments, __VA_ARGS__)                                      \
    FORM(MPI_I##name##suffix, IMMEDIATE, request, (LIST parameters, MPI_Request *request), (LIST arguments, request), \
         __VA_ARGS__)                                                                                                 \
    PERSISTENT_FORM(Name##_init##suffix, parameters, arguments, __VA_ARGS__)

FORMS(Barrier, barrier, , (MPI_Comm comm), (comm), BLOCK(BARRIER, NULL, 0))

/* The halves of a parameter list: one count, a count for each rank, or a count and a type for each rank. */
#define OUT(Count) const void *out, Count count, MPI_Datatype type
#define OUT_V(Count, Offset) const void *out, const Count counts[], const Offset offsets[], MPI_Datatype type
#define OUT_W(Count, Offset) const void *out, const Count counts[], const Offset offsets[], const MPI_Datatype types[]
#define IN(Count) void *in, Count in_count, MPI_Datatype in_type
#define IN_V(Count, Offset) void *in, const Count in_counts[], const Offset in_offsets[], MPI_Datatype in_type
#define IN_W(Count, Offset) void *in, const Count in_counts[], const Offset in_offsets[], const MPI_Datatype in_types[]
#define OUT_ARGUMENTS out, count, type
#define OUT_V_ARGUMENTS out, counts, offsets, type
#define OUT_W_ARGUMENTS out, counts, offsets, types
#define IN_ARGUMENTS in, in_count, in_type
#define IN_V_ARGUMENTS in, in_counts, in_offsets, in_type
#define IN_W_ARGUMENTS in, in_counts, in_offsets, in_types

#define SENT size_of(count, type)
#define SENT_OR(in_place) (out == MPI_IN_PLACE ? (in_place) : SENT)

#define REDUCTION(Name, name, suffix, Count, kind)                                                                   \
    FORMS(Name, name, suffix, (const void *out, void *in, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm), \
          (out, in, count, type, op, comm), BLOCK(kind, NULL, SENT))

#define COLLECTIVES(suffix, Count, Offset)                                                                            \
    FORMS(Bcast, bcast, suffix, (void *out, Count count, MPI_Datatype type, int root, MPI_Comm comm),                 \
          (OUT_ARGUMENTS, root, comm), ROOTED(BROADCAST, SENT))                                                       \
    FORMS(Reduce, reduce, suffix,                                                                                     \
          (const void *out, void *in, Count count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm),            \
          (out, in, count, type, op, root, comm), ROOTED(REDUCE, SENT))                                               \
    REDUCTION(Allreduce, allreduce, suffix, Count, ALLREDUCE)                                                         \
    REDUCTION(Scan, scan, suffix, Count, SCAN)                                                                        \
    REDUCTION(Exscan, exscan, suffix, Count, SCAN)                                                                    \
    REDUCTION(Reduce_scatter_block, reduce_scatter_block, suffix, Count, REDUCE_SCATTER)                              \
    FORMS(Reduce_scatter, reduce_scatter, suffix,                                                                     \
          (const void *out, void *in, const Count counts[], MPI_Datatype type, MPI_Op op, MPI_Comm comm),             \
          (out, in, counts, type, op, comm),                                                                          \
          if (is_inter(comm)) BLOCK(REDUCE_SCATTER, NULL, UNKNOWN_SIZE); /* the counts are the other side's */        \
          else { SHARES(REDUCE_SCATTER, NULL, destinations(comm), size_of(counts[i], type)); })                       \
    FORMS(Gather, gather, suffix, (OUT(Count), IN(Count), int root, MPI_Comm comm),                                   \
          (OUT_ARGUMENTS, IN_ARGUMENTS, root, comm),                                                                  \
          ROOTED(GATHER, is_root(root, comm) ? size_of(in_count, in_type) : SENT))                                    \
    FORMS(Gatherv, gatherv, suffix, (OUT(Count), IN_V(Count, Offset), int root, MPI_Comm comm),                       \
          (OUT_ARGUMENTS, IN_V_ARGUMENTS, root, comm),                                                                \
          ROOTED(GATHER, root == MPI_ROOT ? 0 : SENT_OR(size_of(in_counts[root], in_type))))                          \
    FORMS(Scatter, scatter, suffix, (OUT(Count), IN(Count), int root, MPI_Comm comm),                                 \
          (OUT_ARGUMENTS, IN_ARGUMENTS, root, comm),                                                                  \
          ROOTED(SCATTER, is_root(root, comm) ? SENT : size_of(in_count, in_type)))                                   \
    FORMS(Scatterv, scatterv, suffix, (OUT_V(Count, Offset), IN(Count), int root, MPI_Comm comm),                     \
          (OUT_V_ARGUMENTS, IN_ARGUMENTS, root, comm),                                                                \
          SHARES(SCATTER, &root, is_root(root, comm) ? destinations(comm) : 0, size_of(counts[i], type)))             \
    FORMS(Allgather, allgather, suffix, (OUT(Count), IN(Count), MPI_Comm comm), (OUT_ARGUMENTS, IN_ARGUMENTS, comm),  \
          BLOCK(ALLGATHER, NULL, SENT_OR(size_of(in_count, in_type))))                                                \
    FORMS(Allgatherv, allgatherv, suffix, (OUT(Count), IN_V(Count, Offset), MPI_Comm comm),                           \
          (OUT_ARGUMENTS, IN_V_ARGUMENTS, comm),                                                                      \
          BLOCK(ALLGATHER, NULL, SENT_OR(size_of(in_counts[rank_in(comm)], in_type))))                                \
    FORMS(Alltoall, alltoall, suffix, (OUT(Count), IN(Count), MPI_Comm comm), (OUT_ARGUMENTS, IN_ARGUMENTS, comm),    \
          BLOCK(ALLTOALL, NULL, SENT_OR(size_of(in_count, in_type))))                                                 \
    FORMS(Alltoallv, alltoallv, suffix, (OUT_V(Count, Offset), IN_V(Count, Offset), MPI_Comm comm),                   \
          (OUT_V_ARGUMENTS, IN_V_ARGUMENTS, comm),                                                                    \
          SHARES(ALLTOALL, NULL, destinations(comm),                                                                  \
                 out == MPI_IN_PLACE ? size_of(in_counts[i], in_type) : size_of(counts[i], type)))                    \
    FORMS(Alltoallw, alltoallw, suffix, (OUT_W(Count, Offset), IN_W(Count, Offset), MPI_Comm comm),                   \
          (OUT_W_ARGUMENTS, IN_W_ARGUMENTS, comm),                                                                    \
          SHARES(ALLTOALL, NULL, destinations(comm),                                                                  \
                 out == MPI_IN_PLACE ? size_of(in_counts[i], in_types[i]) : size_of(counts[i], types[i])))            \
    FORMS(Neighbor_allgather, neighbor_allgather, suffix, (OUT(Count), IN(Count), MPI_Comm comm),                     \
          (OUT_ARGUMENTS, IN_ARGUMENTS, comm), NEIGHBOURS(SENT))                                                      \
    FORMS(Neighbor_allgatherv, neighbor_allgatherv, suffix, (OUT(Count), IN_V(Count, Offset), MPI_Comm comm),         \
          (OUT_ARGUMENTS, IN_V_ARGUMENTS, comm), NEIGHBOURS(SENT))                                                    \
    FORMS(Neighbor_alltoall, neighbor_alltoall, suffix, (OUT(Count), IN(Count), MPI_Comm comm),                       \
          (OUT_ARGUMENTS, IN_ARGUMENTS, comm), NEIGHBOURS(SENT))                                                      \
    FORMS(Neighbor_alltoallv, neighbor_alltoallv, suffix, (OUT_V(Count, Offset), IN_V(Count, Offset), MPI_Comm comm), \
          (OUT_V_ARGUMENTS, IN_V_ARGUMENTS, comm), NEIGHBOURS(size_of(counts[i], type)))                              \
    FORMS(Neighbor_alltoallw, neighbor_alltoallw, suffix,                                                             \
          (OUT_W(Count, MPI_Aint), IN_W(Count, MPI_Aint), MPI_Comm comm),                                             \
          (OUT_W_ARGUMENTS, IN_W_ARGUMENTS, comm), NEIGHBOURS(size_of(counts[i], types[i])))
FOR_EACH_WIDTH(COLLECTIVES)
