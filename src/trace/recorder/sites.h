/* Numbers the call paths that lead to MPI calls.
 *
 * Unwinding takes microseconds, so each path is unwound once, and what is remembered is where on the stack its return
 * addresses lie. A return address and a stack pointer fix the frame's size, and so the place of the next return
 * address: later calls follow those places through a trie, at one look-up a frame. */

enum { DEEPEST_PATH = 64, NODES = 1 << 15, MOST_MODULES = 256 };

typedef struct {
    uintptr_t parent, key; /* the parent of a path's first node is the stack pointer */
    const uintptr_t *next; /* where the caller's return address lies, or null at the end of the path */
    uint32_t site;
} Node;

typedef struct {
    int depth;
    const uintptr_t *frame; /* the stack pointer of the frame last seen */
    uintptr_t addresses[DEEPEST_PATH];
    const uintptr_t *places[DEEPEST_PATH];
} Path;

/* The site of the calls that the library makes for itself. */
#define LIBRARYS_SITE UINT32_MAX

static Node nodes[NODES];
static uint32_t nodes_used, sites_defined;

/* The node, or the free one where it belongs. */
static inline Node *find_node(uintptr_t parent, uintptr_t key) {
    uint64_t hash = ((uint64_t)parent * 0xff51afd7ed558ccdu + key) * 0x9e3779b97f4a7c15u;
    for (size_t at = (size_t)(hash >> 40);; at++) {
        Node *node = &nodes[at % NODES];
        if (!node->parent || (node->parent == parent && node->key == key)) return node;
    }
}

static Node *add_node(uintptr_t parent, uintptr_t key) {
    Node *node = find_node(parent, key);
    nodes_used += !node->parent;
    node->parent = parent;
    node->key = key;
    return node;
}

/* A call instruction pushes the address just below the caller's frame; a link register is saved within the callee's. */
static const uintptr_t *place_of(uintptr_t address, const uintptr_t *callee, const uintptr_t *caller) {
    if (caller <= callee) return NULL;
    if (caller[-1] == address) return caller - 1;
    for (const uintptr_t *place = callee; place < caller && place < callee + 64; place++)
        if (*place == address) return place;
    return NULL;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument) {
    Path *path = argument;
    uintptr_t address = _Unwind_GetIP(context);
    const uintptr_t *callee = path->frame;
    path->frame = (const uintptr_t *)_Unwind_GetCFA(context);
    if (path->depth == 0) {
        path->depth = address == path->addresses[0];
        return _URC_NO_REASON;
    }
    const uintptr_t *place = address ? place_of(address, callee, path->frame) : NULL;
    if (!place) return _URC_END_OF_STACK;
    path->addresses[path->depth] = address;
    path->places[path->depth - 1] = place;
    return ++path->depth < DEEPEST_PATH ? _URC_NO_REASON : _URC_END_OF_STACK;
}

typedef struct {
    uintptr_t address, bias;
    const char *name;
} Owner;

static int find_owner(struct dl_phdr_info *module, size_t size, void *argument) {
    Owner *owner = argument;
    (void)size;
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || owner->address - module->dlpi_addr - segment->p_vaddr >= segment->p_memsz)
            continue;
        owner->bias = module->dlpi_addr;
        owner->name = module->dlpi_name;
        return 1;
    }
    return 0;
}

/* The number of the executable or library that holds the address, or 0. Makes the address one within that file. */
static uint32_t module_of(uintptr_t *address) {
    static Owner modules[MOST_MODULES];
    static uint32_t count;
    Owner owner = {*address, 0, NULL};
    if (!dl_iterate_phdr(find_owner, &owner)) return 0;
    *address -= owner.bias;
    for (uint32_t i = 0; i < count; i++)
        if (modules[i].bias == owner.bias && modules[i].name == owner.name) return i + 1;
    if (count == MOST_MODULES) return 0;
    modules[count] = owner;

    const char *name = owner.name[0] ? owner.name : "/proc/self/exe";
    char *path = realpath(name, NULL);
    struct stat status;
    if (stat(name, &status) != 0) memset(&status, 0, sizeof status);
    record(MODULE);
    put((uint64_t)status.st_size);
    put((uint64_t)status.st_mtim.tv_sec * 1000000000u + (uint64_t)status.st_mtim.tv_nsec);
    put_text(path ? path : name);
    free(path);
    return ++count;
}

static uint32_t define_site(const char *operation, Path *path) {
    uint32_t modules[DEEPEST_PATH];
    for (int i = 0; i < path->depth; i++) modules[i] = module_of(&path->addresses[i]);
    record(SITE);
    put_text(operation);
    put((uint64_t)path->depth);
    for (int i = 0; i < path->depth; i++) {
        reserve(RECORD_ROOM);
        put(modules[i]);
        put(path->addresses[i]);
    }
    commit();
    return ++sites_defined;
}

static __attribute__((noinline)) uint32_t learn_site(const char *operation, uintptr_t address, uintptr_t stack) {
    int programs_errno = errno, is_librarys = is_in_library((void *)address);
    Path path = {0, NULL, {address}, {NULL}};
    if (!is_librarys) _Unwind_Backtrace(add_frame, &path);
    if (path.depth == 0) path.depth = 1;
    /* Forgetting keeps the table bounded. A path that comes again gets a second number, and the reader joins them. */
    if (nodes_used > NODES / 2) {
        memset(nodes, 0, sizeof nodes);
        nodes_used = 0;
    }
    uintptr_t parent = stack, digest = 0;
    for (int i = 0; i < path.depth; i++) {
        Node *node = add_node(parent, path.addresses[i]);
        node->next = path.places[i];
        parent = (uintptr_t)node;
        digest = (digest ^ digest >> 29 ^ path.addresses[i]) * (uintptr_t)0x9e3779b97f4a7c15u;
    }
    /* One path comes with many stack pointers, in threads and below arrays of variable length. Odd parents are free. */
    Node *named = add_node(digest | 1, (uintptr_t)operation);
    if (!named->site) named->site = is_librarys ? LIBRARYS_SITE : define_site(operation, &path);
    errno = programs_errno;
    return add_node(parent, (uintptr_t)operation)->site = named->site;
}

/* The operation is part of a site, since one instruction may call several through a pointer. */
static inline uint32_t site_of(const char *operation, uintptr_t address, uintptr_t stack) {
    const Node *node = find_node(stack, address);
    while (node->next) node = find_node((uintptr_t)node, *node->next);
    uint32_t site = node->parent ? find_node((uintptr_t)node, (uintptr_t)operation)->site : 0;
    return site ? site : learn_site(operation, address, stack);
}
