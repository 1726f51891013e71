/* The rank's file. It is written through a shared mapping, so what was committed survives any signal, and only one
 * window of it is in memory at a time. */

enum { FORMAT_VERSION = 1, FIRST_WINDOW = 1 << 16, LARGEST_WINDOW = 1 << 20, LONGEST_TEXT = 4096 };

/* The room that `record` guarantees: more than any record takes, lists and texts aside. */
enum { RECORD_ROOM = 96 };

enum Record {
    MODULE = 1, SITE, COMMUNICATOR, THREAD, CALL,
    SEND, RECEIVE, PROBE, COLLECTIVE, PUT, GET, ACCUMULATE, START, COMPLETE, CANCELLED, FREE
};

/* The high bits of a record's first byte. */
enum Mode { BLOCKING = 0, IMMEDIATE = 0x20, PERSISTENT = 0x40, LISTED = 0x80 };

#define GAVE_UP UINT32_MAX

typedef struct {
    char magic[8];
    uint32_t version, rank, size;
    uint32_t inside;   /* the site of a blocking call that has not returned, 0, or GAVE_UP */
    uint64_t length;   /* of the header and all whole calls */
    uint64_t began;    /* on the monotonic clock */
    uint64_t date;     /* the same moment on the real-time clock */
    uint64_t finished; /* 0 until MPI_Finalize */
    char host[72];
} Header;

static Header *header;
static int recording, threaded, log_file = -1;
static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned char *window, *cursor, *window_end;
static uint64_t window_offset;
static size_t window_size;
static char log_path[LONGEST_TEXT];

static inline void lock(void) {
    if (threaded) pthread_mutex_lock(&log_lock);
}

static inline void unlock(void) {
    if (threaded) pthread_mutex_unlock(&log_lock);
}

static inline uint64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

static inline uint64_t now(void) { return read_clock(CLOCK_MONOTONIC); }

/* The program goes on, and its trace ends here. */
static void give_up(const char *why) {
    fprintf(stderr, "mpiweave: cannot record in %s: %s\n", log_path, why);
    recording = 0;
    if (header) header->inside = GAVE_UP;
}

static void *map_log(uint64_t offset, size_t bytes) {
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, log_file, (off_t)offset);
}

/* Blocks are allocated first: a full disk is then an error here, and not a SIGBUS in the program. */
static void move_window(uint64_t position) {
    static unsigned char nowhere[LONGEST_TEXT + 2 * RECORD_ROOM];
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    int programs_errno = errno;
    if (window) munmap(window, window_size);
    window = NULL;
    if (recording) {
        window_size = window_size < LARGEST_WINDOW ? 2 * window_size : window_size;
        if (window_size < 2 * page) window_size = 2 * page;
        window_offset = position - position % page;
        int error = posix_fallocate(log_file, (off_t)window_offset, (off_t)window_size);
        void *mapped = MAP_FAILED;
        if (!error) mapped = map_log(window_offset, window_size);
        if (mapped == MAP_FAILED) give_up(strerror(error ? error : errno));
        else window = mapped;
    }
    cursor = window ? window + (position - window_offset) : nowhere;
    window_end = window ? window + window_size : nowhere + sizeof nowhere;
    errno = programs_errno;
}

static inline uint64_t position(void) { return window ? window_offset + (uint64_t)(cursor - window) : 0; }

static inline void reserve(size_t bytes) {
    if (__builtin_expect((size_t)(window_end - cursor) < bytes, 0)) move_window(position());
}

static inline void record(int kind) {
    reserve(RECORD_ROOM);
    *cursor++ = (unsigned char)kind;
}

static inline void put(uint64_t number) {
    unsigned char *next = cursor;
    for (; number >= 0x80; number >>= 7) *next++ = (unsigned char)(number | 0x80);
    *next++ = (unsigned char)number;
    cursor = next;
}

static inline void put_signed(int64_t number) { put((uint64_t)number << 1 ^ (uint64_t)(number >> 63)); }

static void put_text(const char *text) {
    size_t length = strnlen(text, LONGEST_TEXT);
    reserve(length + RECORD_ROOM);
    put(length);
    memcpy(cursor, text, length);
    cursor += length;
}

static inline void commit(void) {
    if (window) __atomic_store_n(&header->length, position(), __ATOMIC_RELEASE);
}

static void open_log(const char *folder, int rank, int size) {
    Header first = {{'M', 'P', 'I', 'W', 'E', 'A', 'V', 'E'}, FORMAT_VERSION, (uint32_t)rank, (uint32_t)size, 0,
                    sizeof first, now(), read_clock(CLOCK_REALTIME), 0, ""};
    gethostname(first.host, sizeof first.host - 1);
    snprintf(log_path, sizeof log_path, "%s/rank-%d.events", folder, rank);
    /* A host that does not share the launcher's file system has no such folder yet. */
    mkdir(folder, 0777);
    log_file = open(log_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    void *mapped = MAP_FAILED;
    if (log_file >= 0 && write(log_file, &first, sizeof first) == (ssize_t)sizeof first)
        mapped = map_log(0, sizeof first);
    if (mapped == MAP_FAILED) {
        give_up(errno == EEXIST ? "a trace holds one MPI job, and this is a second" : strerror(errno));
        return;
    }
    header = mapped;
    recording = 1;
    window_size = FIRST_WINDOW / 2;
    move_window(sizeof first);
}

static void close_log(void) {
    if (!header) return;
    if (!recording) header->finished = 0, header->inside = GAVE_UP;
    recording = 0;
    move_window(0);
    if (ftruncate(log_file, (off_t)header->length) != 0 || close(log_file) != 0) give_up(strerror(errno));
}
