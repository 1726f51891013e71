/* Wraps sends, receives, probes and one-sided accesses. */

/* Two bytes, never both zero, that tell whether two messages use one buffer. */
static inline void put_buffer(const void *buffer) {
    unsigned mark = (unsigned)((uint64_t)(uintptr_t)buffer * 0x9e3779b97f4a7c15u >> 48);
    *cursor++ = (unsigned char)(mark ? mark : 1);
    *cursor++ = (unsigned char)(mark >> 8);
}

static __attribute__((noinline)) void put_message(int kind, const Call *call, const void *buffer, uint64_t bytes,
                                                  int peer, int tag, const MPI_Request *request) {
    if (peer == MPI_PROC_NULL) return;
    record(kind);
    put(call->communicator);
    put_rank_or_tag(peer);
    put_rank_or_tag(tag);
    put(bytes);
    put_buffer(buffer);
    if (request) put_request(*request);
}

static __attribute__((noinline)) void put_arrival(int kind, const Call *call, const void *buffer,
                                                  const MPI_Status *status) {
    if (status->MPI_SOURCE == MPI_PROC_NULL) return;
    record(kind);
    put(call->communicator);
    put_status(status);
    put_buffer(buffer);
}

#define MESSAGE(kind, request) put_message(kind, &call, buffer, size_of(count, type), peer, tag, request)
#define ENVELOPE(Count) *buffer, Count count, MPI_Datatype type, int peer, int tag
#define ENVELOPE_ARGUMENTS buffer, count, type, peer, tag

#define WITH_REQUEST(name, Buffer, Count, kind)                               \
    WRAP(name, (Buffer ENVELOPE(Count), MPI_Comm comm, MPI_Request *request), \
         (ENVELOPE_ARGUMENTS, comm, request), MESSAGE(kind, request))

#define SENDS(Name, name, suffix, Count)                                                              \
    WRAP(MPI_##Name##suffix, (const void ENVELOPE(Count), MPI_Comm comm), (ENVELOPE_ARGUMENTS, comm), \
         MESSAGE(SEND, NULL))                                                                         \
    WITH_REQUEST(MPI_I##name##suffix, const void, Count, SEND | IMMEDIATE)                            \
    WITH_REQUEST(MPI_##Name##_init##suffix, const void, Count, SEND | PERSISTENT)

/* The wrapper of a call whose last parameter is a status, which the program may not want. */
#define WITH_STATUS(name, parameters, arguments, records) \
    int name(LIST parameters, MPI_Status *status) {       \
        MPI_Status own = {0};                             \
        if (status == MPI_STATUS_IGNORE) status = &own;   \
        Call call = ENTER;                                \
        int result = REAL(name)(LIST arguments, status);  \
        if (begin(&call, result, comm)) {                 \
            records;                                      \
            end();                                        \
        }                                                 \
        return result;                                    \
    }                                                     \
    SECOND_NAME(name)

#define EXCHANGE(Count) \
    const void ENVELOPE(Count), void *in, Count room, MPI_Datatype in_type, int source, int in_tag, MPI_Comm comm
#define EXCHANGE_ARGUMENTS ENVELOPE_ARGUMENTS, in, room, in_type, source, in_tag, comm
#define REPLACE(Count) void ENVELOPE(Count), int source, int in_tag, MPI_Comm comm
#define REPLACE_ARGUMENTS ENVELOPE_ARGUMENTS, source, in_tag, comm

#define POINT_TO_POINT(suffix, Count, Displacement)                                                  \
    SENDS(Send, send, suffix, Count)                                                                 \
    SENDS(Ssend, ssend, suffix, Count)                                                               \
    SENDS(Bsend, bsend, suffix, Count)                                                               \
    SENDS(Rsend, rsend, suffix, Count)                                                               \
    WITH_REQUEST(MPI_Irecv##suffix, void, Count, RECEIVE | IMMEDIATE)                                \
    WITH_REQUEST(MPI_Recv_init##suffix, void, Count, RECEIVE | PERSISTENT)                           \
    WITH_STATUS(MPI_Recv##suffix, (void ENVELOPE(Count), MPI_Comm comm), (ENVELOPE_ARGUMENTS, comm), \
                put_arrival(RECEIVE, &call, buffer, status))                                         \
    WITH_STATUS(MPI_Sendrecv##suffix, (EXCHANGE(Count)), (EXCHANGE_ARGUMENTS),                       \
                (MESSAGE(SEND, NULL), put_arrival(RECEIVE, &call, in, status)))                      \
    WITH_STATUS(MPI_Sendrecv_replace##suffix, (REPLACE(Count)), (REPLACE_ARGUMENTS),                 \
                (MESSAGE(SEND, NULL), put_arrival(RECEIVE, &call, buffer, status)))
FOR_EACH_WIDTH(POINT_TO_POINT)

#ifdef HAS_MPI_4_SENDS
/* One request stands for both halves; it is recorded as the receive's. */
#define IMMEDIATE_EXCHANGES(suffix, Count, Displacement)                                                      \
    WRAP(MPI_Isendrecv##suffix, (EXCHANGE(Count), MPI_Request *request), (EXCHANGE_ARGUMENTS, request),       \
         (MESSAGE(SEND, NULL),                                                                                \
          put_message(RECEIVE | IMMEDIATE, &call, in, size_of(room, in_type), source, in_tag, request)))      \
    WRAP(MPI_Isendrecv_replace##suffix, (REPLACE(Count), MPI_Request *request), (REPLACE_ARGUMENTS, request), \
         (MESSAGE(SEND, NULL),                                                                                \
          put_message(RECEIVE | IMMEDIATE, &call, buffer, size_of(count, type), source, in_tag, request)))
FOR_EACH_WIDTH(IMMEDIATE_EXCHANGES)

/* Headers disagree on whether the buffer is const, so these are defined under another name in C. */
#define PARTITIONED(name, kind)                                                                                        \
    int wrap_##name(void *, int, MPI_Count, MPI_Datatype, int, int, MPI_Comm, MPI_Info, MPI_Request *) __asm__(#name); \
    int wrap_##name(void *buffer, int parts, MPI_Count count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,     \
                    MPI_Info info, MPI_Request *request) {                                                             \
        Call call = enter(#name, __builtin_return_address(0), __builtin_frame_address(0));                             \
        int result = REAL_OF(wrap_##name, name)(buffer, parts, count, type, peer, tag, comm, info, request);           \
        if (begin(&call, result, comm)) {                                                                              \
            put_message(kind | PERSISTENT, &call, buffer, size_of(parts * count, type), peer, tag, request);           \
            end();                                                                                                     \
        }                                                                                                              \
        return result;                                                                                                 \
    }                                                                                                                  \
    SECOND_NAME_OF(wrap_##name, name)
PARTITIONED(MPI_Psend_init, SEND)
PARTITIONED(MPI_Precv_init, RECEIVE)
#endif

WITH_STATUS(MPI_Probe, (int source, int tag, MPI_Comm comm), (source, tag, comm),
            put_arrival(PROBE, &call, NULL, status))

/* A matched probe takes its message out of the queue, so it is the receive, and MPI_Mrecv only copies. */
WITH_STATUS(MPI_Mprobe, (int source, int tag, MPI_Comm comm, MPI_Message *message), (source, tag, comm, message),
            put_arrival(RECEIVE, &call, message, status))

int MPI_Improbe(int source, int tag, MPI_Comm comm, int *found, MPI_Message *message, MPI_Status *status) {
    MPI_Status own;
    if (status == MPI_STATUS_IGNORE) status = &own;
    int result = REAL(MPI_Improbe)(source, tag, comm, found, message, status);
    if (result != MPI_SUCCESS || !*found) return result;
    Call call = ENTER;
    if (begin(&call, result, comm)) {
        put_arrival(RECEIVE, &call, message, status);
        end();
    }
    return result;
}
SECOND_NAME(MPI_Improbe)

#define ACCESS(name, kind, bytes, parameters, arguments)                              \
    int name parameters {                                                             \
        Call call = ENTER;                                                            \
        int result = REAL(name) arguments;                                            \
        uint32_t group = call.site && result == MPI_SUCCESS ? window_number(win) : 0; \
        if (begin(&call, result, MPI_COMM_NULL)) {                                    \
            if (target != MPI_PROC_NULL) {                                            \
                record(kind);                                                         \
                put(group);                                                           \
                put_rank_or_tag(target);                                              \
                put(bytes);                                                           \
            }                                                                         \
            end();                                                                    \
        }                                                                             \
        return result;                                                                \
    }                                                                                 \
    SECOND_NAME(name)

#define TARGET(Count) int target, MPI_Aint offset, Count target_count, MPI_Datatype target_type
#define TARGET_ARGUMENTS target, offset, target_count, target_type
#define ACCESSES(Name, name, suffix, kind, parameters, arguments)                                        \
    ACCESS(MPI_##Name##suffix, kind, size_of(target_count, target_type), (LIST parameters, MPI_Win win), \
           (LIST arguments, win))                                                                        \
    ACCESS(MPI_R##name##suffix, kind, size_of(target_count, target_type),                                \
           (LIST parameters, MPI_Win win, MPI_Request *request), (LIST arguments, win, request))

#define ONE_SIDED(suffix, Count, Displacement)                                                                     \
    ACCESSES(Put, put, suffix, PUT, (const void *data, Count count, MPI_Datatype type, TARGET(Count)),             \
             (data, count, type, TARGET_ARGUMENTS))                                                                \
    ACCESSES(Get, get, suffix, GET, (void *data, Count count, MPI_Datatype type, TARGET(Count)),                   \
             (data, count, type, TARGET_ARGUMENTS))                                                                \
    ACCESSES(Accumulate, accumulate, suffix, ACCUMULATE,                                                           \
             (const void *data, Count count, MPI_Datatype type, TARGET(Count), MPI_Op op),                         \
             (data, count, type, TARGET_ARGUMENTS, op))                                                            \
    ACCESSES(Get_accumulate, get_accumulate, suffix, op == MPI_NO_OP ? GET : ACCUMULATE,                           \
             (const void *data, Count count, MPI_Datatype type, void *old, Count old_count, MPI_Datatype old_type, \
              TARGET(Count), MPI_Op op),                                                                           \
             (data, count, type, old, old_count, old_type, TARGET_ARGUMENTS, op))
FOR_EACH_WIDTH(ONE_SIDED)

ACCESS(MPI_Fetch_and_op, op == MPI_NO_OP ? GET : ACCUMULATE, size_of(1, type),
       (const void *data, void *old, MPI_Datatype type, int target, MPI_Aint offset, MPI_Op op, MPI_Win win),
       (data, old, type, target, offset, op, win))
ACCESS(MPI_Compare_and_swap, ACCUMULATE, size_of(1, type),
       (const void *data, const void *expected, void *old, MPI_Datatype type, int target, MPI_Aint offset, MPI_Win win),
       (data, expected, old, type, target, offset, win))
