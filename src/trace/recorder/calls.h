/* The frame of every wrapper: `ENTER`, the real call, and if `begin` allows, the call's records and `end`. */

typedef struct {
    uint32_t site, communicator;
    uint64_t start;
} Call;

static __attribute__((noinline)) Call enter(const char *operation, void *address, void *stack) {
    Call call = {0, 0, 0};
    if (!recording) return call;
    lock();
    uint32_t site = site_of(operation, (uintptr_t)address, (uintptr_t)stack);
    if (site != LIBRARYS_SITE && recording) header->inside = call.site = site;
    unlock();
    call.start = now();
    return call;
}

#define ENTER enter(__func__, __builtin_return_address(0), __builtin_frame_address(0))

/* A receive that is too short fails, yet its message has come, and the call's own have gone. */
static inline int took_place(int result) {
    int class = result;
    if (result != MPI_SUCCESS) PMPI_Error_class(result, &class);
    return class == MPI_SUCCESS || class == MPI_ERR_TRUNCATE || class == MPI_ERR_IN_STATUS;
}

/* Takes the lock and starts the call's records, unless it failed. `comm` may be MPI_COMM_NULL. */
static __attribute__((noinline)) int begin(Call *call, int result, MPI_Comm comm) {
    static __thread __attribute__((tls_model("initial-exec"))) uint32_t thread;
    static uint32_t threads, last_thread = 1;
    static uint64_t last_end;
    if (!call->site || !recording) return 0;
    uint64_t returned = now();
    __atomic_store_n(&header->inside, 0, __ATOMIC_RELAXED);
    if (!took_place(result)) return 0;
    if (comm != MPI_COMM_NULL) call->communicator = communicator_number(comm);
    lock();
    if (!thread) thread = ++threads;
    if (thread != last_thread) {
        record(THREAD);
        put((last_thread = thread) - 1);
    }
    record(CALL);
    put(call->site);
    put_signed((int64_t)(call->start - (last_end ? last_end : header->began)));
    put(returned - call->start);
    last_end = returned;
    return 1;
}

static inline void end(void) {
    commit();
    unlock();
}

#define UNKNOWN_SIZE UINT64_MAX

static inline uint64_t size_of(MPI_Count count, MPI_Datatype type) {
    MPI_Count size = 0;
    if (count > 0) PMPI_Type_size_x(type, &size);
    return (uint64_t)count * (uint64_t)size;
}

/* As the difference from the last one, which is small: MPI takes requests from a pool. */
static inline void put_request(MPI_Request request) {
    static uint64_t last;
    uint64_t handle = (uint64_t)(uintptr_t)request;
    put_signed((int64_t)(handle - last));
    last = handle;
}

/* A wildcard is 0, whatever its value in this MPI. */
static inline void put_rank_or_tag(int value) { put(value < 0 ? 0 : (uint64_t)value + 1); }

static void put_status(const MPI_Status *status) {
    int count;
    PMPI_Get_count(status, MPI_BYTE, &count);
    MPI_Count bytes = count;
    if (count == MPI_UNDEFINED) PMPI_Get_elements_x(status, MPI_BYTE, &bytes);
    put_rank_or_tag(status->MPI_SOURCE);
    put_rank_or_tag(status->MPI_TAG);
    put((uint64_t)bytes);
}

/* Defines the wrapper of a call that has a communicator `comm`. */
#define WRAP(name, parameters, arguments, ...) \
    int name parameters {                      \
        Call call = ENTER;                     \
        int result = REAL(name) arguments;     \
        if (begin(&call, result, comm)) {      \
            __VA_ARGS__;                       \
            end();                             \
        }                                      \
        return result;                         \
    }                                          \
    SECOND_NAME(name)

/* Applies a macro of (suffix, count type, displacement type) to the plain forms, and to MPI 4's large-count forms. */
#if MPI_VERSION >= 4
#define FOR_EACH_WIDTH(define) define(, int, int) define(_c, MPI_Count, MPI_Aint)
#else
#define FOR_EACH_WIDTH(define) define(, int, int)
#endif
