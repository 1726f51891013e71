/* Wraps the calls that start, complete and free requests. A test that finds nothing leaves no record, so polling
 * does not fill the disk. */

enum { FEW_REQUESTS = 32 };

static int any_cancelled;

/* The handles as they were before the call nulled them, and statuses of our own. The program's may be ignored, and
 * MPI leaves those of sends unset: ours start as zeros, so they can always be read. */
typedef struct {
    MPI_Request *requests, few_requests[FEW_REQUESTS];
    MPI_Status *statuses, few_statuses[FEW_REQUESTS];
} Batch;

static inline int open_batch(Batch *batch, int count, const MPI_Request *requests, int statuses) {
    if (!recording || count <= 0 || !requests) return 0;
    batch->requests = batch->few_requests;
    batch->statuses = batch->few_statuses;
    if (count > FEW_REQUESTS) {
        batch->statuses = malloc((size_t)statuses * sizeof *batch->statuses + (size_t)count * sizeof *requests);
        if (!batch->statuses) return give_up(strerror(ENOMEM)), 0;
        batch->requests = (MPI_Request *)(batch->statuses + statuses);
    }
    memcpy(batch->requests, requests, (size_t)count * sizeof *requests);
    memset(batch->statuses, 0, (size_t)statuses * sizeof *batch->statuses);
    return 1;
}

/* Records `done` completions, of the requests at `indices` or else the first ones, and hands over their statuses. */
static inline int close_batch(Batch *batch, Call call, int result, int done, const int *indices, MPI_Status *wanted) {
    if (begin(&call, result, MPI_COMM_NULL)) {
        for (int i = 0; i < done; i++) {
            int index = indices ? indices[i] : i, cancelled = 0;
            if (index == MPI_UNDEFINED || batch->requests[index] == MPI_REQUEST_NULL) continue;
            if (__atomic_load_n(&any_cancelled, __ATOMIC_RELAXED)) PMPI_Test_cancelled(&batch->statuses[i], &cancelled);
            record(cancelled ? CANCELLED : COMPLETE);
            put_request(batch->requests[index]);
            if (!cancelled) put_status(&batch->statuses[i]);
        }
        end();
    }
    for (int i = 0; wanted && i < done; i++) {
        if (result != MPI_ERR_IN_STATUS) batch->statuses[i].MPI_ERROR = wanted[i].MPI_ERROR;
        wanted[i] = batch->statuses[i];
    }
    if (batch->requests != batch->few_requests) free(batch->statuses);
    return result;
}

#define ONE_STATUS (status == MPI_STATUS_IGNORE ? NULL : status)
#define ALL_STATUSES (status == MPI_STATUSES_IGNORE ? NULL : status)
#define ANSWERED (result == MPI_SUCCESS || result == MPI_ERR_IN_STATUS)

#define WAIT(name, parameters, arguments, count, room, done, indices, wanted)                      \
    int name(LIST parameters, MPI_Status *status) {                                                \
        Batch batch;                                                                               \
        if (!open_batch(&batch, count, requests, room)) return REAL(name)(LIST arguments, status); \
        Call call = ENTER;                                                                         \
        int result = REAL(name)(LIST arguments, batch.statuses);                                   \
        return close_batch(&batch, call, result, done, indices, wanted);                           \
    }                                                                                              \
    SECOND_NAME(name)

#define TEST(name, parameters, arguments, count, room, done, indices, wanted)                      \
    int name(LIST parameters, MPI_Status *status) {                                                \
        Batch batch;                                                                               \
        if (!open_batch(&batch, count, requests, room)) return REAL(name)(LIST arguments, status); \
        int result = REAL(name)(LIST arguments, batch.statuses), completed = done;                 \
        Call call = {0, 0, 0};                                                                     \
        if (any_active(&batch, completed, indices) && result == MPI_SUCCESS) call = ENTER;         \
        return close_batch(&batch, call, result, completed, indices, wanted);                      \
    }                                                                                              \
    SECOND_NAME(name)

/* A loop may go on testing a request that is done, and that must not fill the disk either. */
static inline int any_active(const Batch *batch, int done, const int *indices) {
    for (int i = 0; i < done; i++) {
        int index = indices ? indices[i] : i;
        if (index >= 0 && batch->requests[index] != MPI_REQUEST_NULL) return 1;
    }
    return 0;
}

WAIT(MPI_Wait, (MPI_Request *requests), (requests), 1, 1, 1, NULL, ONE_STATUS)
WAIT(MPI_Waitall, (int count, MPI_Request requests[]), (count, requests), count, count, ANSWERED ? count : 0, NULL,
     ALL_STATUSES)
WAIT(MPI_Waitany, (int count, MPI_Request requests[], int *which), (count, requests, which), count, 1, 1, which,
     ONE_STATUS)
WAIT(MPI_Waitsome, (int count, MPI_Request requests[], int *found, int which[]), (count, requests, found, which), count,
     count, ANSWERED ? *found : 0, which, ALL_STATUSES)
TEST(MPI_Test, (MPI_Request *requests, int *flag), (requests, flag), 1, 1, flag && *flag, NULL, ONE_STATUS)
TEST(MPI_Testall, (int count, MPI_Request requests[], int *flag), (count, requests, flag), count, count,
     result == MPI_ERR_IN_STATUS || (ANSWERED && *flag) ? count : 0, NULL, ALL_STATUSES)
TEST(MPI_Testany, (int count, MPI_Request requests[], int *which, int *flag), (count, requests, which, flag), count, 1,
     ANSWERED && *flag, which, ONE_STATUS)
TEST(MPI_Testsome, (int count, MPI_Request requests[], int *found, int which[]), (count, requests, found, which), count,
     count, ANSWERED ? *found : 0, which, ALL_STATUSES)

static inline int record_starts(Call call, int result, int count, const MPI_Request *requests) {
    if (!begin(&call, result, MPI_COMM_NULL)) return result;
    for (int i = 0; i < count; i++) {
        record(START);
        put_request(requests[i]);
    }
    end();
    return result;
}

int MPI_Start(MPI_Request *request) {
    Call call = ENTER;
    return record_starts(call, REAL(MPI_Start)(request), 1, request);
}
SECOND_NAME(MPI_Start)

int MPI_Startall(int count, MPI_Request requests[]) {
    Call call = ENTER;
    return record_starts(call, REAL(MPI_Startall)(count, requests), count, requests);
}
SECOND_NAME(MPI_Startall)

/* Recorded first: once it is freed, another thread may be given the same handle. */
int MPI_Request_free(MPI_Request *request) {
    if (recording && request) {
        lock();
        record(FREE);
        put_request(*request);
        end();
    }
    return REAL(MPI_Request_free)(request);
}
SECOND_NAME(MPI_Request_free)

int MPI_Cancel(MPI_Request *request) {
    __atomic_store_n(&any_cancelled, 1, __ATOMIC_RELAXED);
    return REAL(MPI_Cancel)(request);
}
SECOND_NAME(MPI_Cancel)
