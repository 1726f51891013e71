/* Counts an instrumented program's accesses by site, array, processor and memory, and simulates its caches.
 *
 * It reads the layout, as whole numbers, from the file that MPIWEAVE_LAYOUT names, so one build serves any layout.
 * At exit it writes one record a line to MPIWEAVE_COUNTS. SITES and PLACEMENTS are defined ahead of this text. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "probes.h"

enum { TAG_SHIFT = 48, DIMENSIONS = 8, NONE = -1, RECENT_BITS = 6 };

struct axis { long extent, block, processors, stride; };
struct template { long dimensions; struct axis axes[DIMENSIONS]; };
/* The position is scale * subscript + offset. A scale of 0 ignores the subscript. */
struct alignment { long subscript, scale, offset; };
struct array { long template, element, dimensions, extents[DIMENSIONS], strides[DIMENSIONS]; struct alignment along[DIMENSIONS]; };
/* When an element was last written, by whom and where. */
struct stamp { unsigned long time; int processor, site; };
/* An array's place in memory. It gets a table of its elements' owners once windows have failed it often enough. */
struct binding { unsigned long start, bytes, first_line, failures; int array; struct stamp *stamps; unsigned short *owners; };
/* A run of addresses with one owner. Between arrays, the binding is null. */
struct stretch { unsigned long low, length; struct binding *binding; int memory; };
struct line { unsigned long number, filled, used; int array; };
struct cache { struct line *lines; unsigned long hits, misses; };
struct key { int kind, site, array, first, second; };
struct record { struct key key; unsigned long count; };
struct deferral { int site; const volatile void *address; };

struct __mw_window __mw_windows[SITES + 1];
struct __mw_target __mw_targets[SITES + 1];
struct __mw_box __mw_boxes[PLACEMENTS + 1];
struct __mw_trail __mw_trails[SITES + 1];
unsigned long __mw_tag, __mw_deferred;
int __mw_nest;

static struct template *templates;
static struct array *arrays;
static struct binding *bindings;
static struct cache *caches;
static struct deferral *deferrals;
/* In the order of first use. The table holds their numbers plus one, by hash. */
static struct record *records;
static unsigned long *table, table_size, record_count, binding_count, deferral_room;
/* The record that each site's window counts for, plus one. */
static unsigned long open_records[SITES + 1];
/* For a site that windows do not serve: the array that it is in, and its latest records plus one, by hash. */
static struct binding *tabled[SITES + 1];
static unsigned recent[SITES + 1][1 << RECENT_BITS];
static long processors, cache_sets, cache_ways, line_bytes;
static unsigned long now, next_line = 1;

static void fail(const char *why) {
    fprintf(stderr, "mpiweave: %s\n", why);
    _Exit(70);
}

static void *checked(void *memory) {
    if (!memory) fail("out of memory for the counts");
    return memory;
}

static long number(FILE *file) {
    long value;
    if (!file || fscanf(file, "%ld", &value) != 1) fail("cannot read the layout");
    return value;
}

static unsigned long *slot_of(struct key key) {
    unsigned long hash = key.kind;
    const int parts[] = {key.site, key.array, key.first, key.second};
    for (int part = 0; part < 4; part++) hash = (hash + parts[part]) * 0x9e3779b97f4a7c15;
    for (hash >>= 24;; hash++) {
        unsigned long *slot = &table[hash & (table_size - 1)];
        if (!*slot || !memcmp(&records[*slot - 1].key, &key, sizeof key)) return slot;
    }
}

/* Returns the record's number plus one. */
static unsigned long add(struct key key, unsigned long count) {
    if (2 * record_count >= table_size) {
        table_size = table_size ? 2 * table_size : 1024;
        free(table);
        table = checked(calloc(table_size, sizeof *table));
        records = checked(realloc(records, table_size / 2 * sizeof *records));
        for (unsigned long index = 0; index < record_count; index++) *slot_of(records[index].key) = index + 1;
    }
    unsigned long *slot = slot_of(key);
    if (!*slot) {
        records[record_count] = (struct record){key, 0};
        *slot = ++record_count;
    }
    records[*slot - 1].count += count;
    return *slot;
}

static void close_window(int site) {
    if (open_records[site]) records[open_records[site] - 1].count += __mw_windows[site].count;
    __mw_windows[site] = (struct __mw_window){0, 0, 0};
    open_records[site] = 0;
    tabled[site] = NULL;
}

static void close_all_windows(void) {
    for (int site = 0; site < SITES; site++) close_window(site);
    memset(__mw_targets, 0, sizeof __mw_targets);
}

static void write_counts(void) {
    FILE *file = fopen(getenv("MPIWEAVE_COUNTS"), "w");
    if (!file) fail("cannot write the counts");
    close_all_windows();
    for (struct record *record = records; record < records + record_count; record++) {
        struct key key = record->key;
        fprintf(file, "%c %d %d %d %d %lu\n", key.kind, key.site, key.array, key.first, key.second, record->count);
    }
    for (long processor = 0; caches && processor < processors; processor++)
        fprintf(file, "c %lu %lu\n", caches[processor].hits, caches[processor].misses);
    if (fputs("end\n", file) == EOF || fclose(file)) fail("cannot write the counts");
}

__attribute__((constructor(101))) static void read_layout(void) {
    FILE *file = fopen(getenv("MPIWEAVE_LAYOUT"), "r");
    processors = number(file), cache_sets = number(file), cache_ways = number(file), line_bytes = number(file);
    long template_count = number(file), array_count = number(file);
    templates = checked(calloc(template_count, sizeof *templates));
    arrays = checked(calloc(array_count, sizeof *arrays));
    if (cache_sets) caches = checked(calloc(processors, sizeof *caches));
    for (struct template *template = templates; template < templates + template_count; template++) {
        template->dimensions = number(file);
        for (struct axis *axis = template->axes; axis < template->axes + template->dimensions; axis++)
            axis->extent = number(file), axis->block = number(file), axis->processors = number(file), axis->stride = number(file);
    }
    for (struct array *array = arrays; array < arrays + array_count; array++) {
        array->template = number(file), array->element = number(file), array->dimensions = number(file);
        for (int index = 0; index < array->dimensions; index++) array->extents[index] = number(file), array->strides[index] = number(file);
        for (struct alignment *along = array->along; along < array->along + templates[array->template].dimensions; along++)
            along->subscript = number(file), along->scale = number(file), along->offset = number(file);
    }
    fclose(file);
    atexit(write_counts);
}

/* Many processors divide 32 bits several times faster than 64. */
static unsigned long divide(unsigned long value, unsigned long by) {
    if (!(by & (by - 1))) return value >> __builtin_ctzl(by);
    return (value | by) >> 32 ? value / by : (unsigned)value / (unsigned)by;
}

static unsigned long modulo(unsigned long value, unsigned long by) {
    return value - divide(value, by) * by;
}

static long coordinate(const struct axis *axis, long position) {
    return modulo(divide(position, axis->block), axis->processors) * axis->stride;
}

static struct stretch stretch_in(struct binding *binding, unsigned long address) {
    const struct array *array = &arrays[binding->array];
    const struct template *template = &templates[array->template];
    long offset = address - binding->start, low = 0, end = binding->bytes, memory = 0;
    for (int index = 0; index < template->dimensions; index++) {
        const struct axis *axis = &template->axes[index];
        const struct alignment *along = &array->along[index];
        if (axis->processors == 1) continue;
        long stride = array->strides[along->subscript], extent = array->extents[along->subscript];
        long slab = divide(offset, stride), subscript = modulo(slab, extent), position = along->scale * subscript + along->offset;
        memory += coordinate(axis, position);
        if (!along->scale) continue;
        /* How many subscripts on each side stay in the block, and in the dimension. */
        long below = modulo(position, axis->block), above = axis->block - 1 - below, scale = labs(along->scale);
        long before = divide(along->scale > 0 ? below : above, scale), after = divide(along->scale > 0 ? above : below, scale);
        if (before > subscript) before = subscript;
        if (after > extent - 1 - subscript) after = extent - 1 - subscript;
        if (low < (slab - before) * stride) low = (slab - before) * stride;
        if (end > (slab + after + 1) * stride) end = (slab + after + 1) * stride;
    }
    return (struct stretch){binding->start + low, end - low, binding, memory};
}

static struct stretch stretch_of(unsigned long address) {
    unsigned long low = 0, end = 1UL << TAG_SHIFT;
    for (struct binding *binding = bindings; binding < bindings + binding_count; binding++) {
        if (address - binding->start < binding->bytes) return stretch_in(binding, address);
        if (binding->start > address && binding->start < end) end = binding->start;
        if (binding->start < address && binding->start + binding->bytes > low) low = binding->start + binding->bytes;
    }
    return (struct stretch){low, end - low, NULL, NONE};
}

/* Write-through, with the least recently used line evicted, and no coherence. Writes have odd site numbers. */
static void use_cache(int site, int processor, struct binding *binding, unsigned long address) {
    struct cache *cache = &caches[processor];
    long element = arrays[binding->array].element;
    if (!cache->lines) cache->lines = checked(calloc(cache_sets * cache_ways, sizeof *cache->lines));
    if (!binding->stamps) binding->stamps = checked(calloc(binding->bytes / element, sizeof *binding->stamps));
    unsigned long wanted = binding->first_line + divide(address - binding->start, line_bytes);
    struct line *set = &cache->lines[modulo(wanted, cache_sets) * cache_ways], *line = set;
    for (struct line *way = set; way < set + cache_ways && line->number != wanted; way++)
        if (way->number == wanted || way->used < line->used) line = way;
    now++;
    if (line->number == wanted) cache->hits++;
    else cache->misses++, *line = (struct line){wanted, now, now, binding->array};
    line->used = now;
    struct stamp *stamp = &binding->stamps[divide(address - binding->start, element)];
    if (site % 2) *stamp = (struct stamp){now, processor, site};
    else if (stamp->time > line->filled && stamp->processor != processor) add((struct key){'s', site, binding->array, stamp->site, 0}, 1);
}

/* The table costs one look-up an element, so it waits until as many have been spent without it. */
static int has_table(struct binding *binding) {
    unsigned long element = arrays[binding->array].element, count = divide(binding->bytes + element - 1, element);
    if (binding->owners || ++binding->failures < count) return binding->owners != NULL;
    binding->owners = checked(calloc(count, sizeof *binding->owners));
    for (unsigned long index = 0; index < count; index++)
        binding->owners[index] = stretch_in(binding, binding->start + index * element).memory;
    return 1;
}

static __attribute__((noinline)) void open_window(int site, int processor, unsigned long address) {
    struct stretch stretch = stretch_of(address);
    close_window(site);
    if (stretch.binding) open_records[site] = add((struct key){'a', site, stretch.binding->array, processor, stretch.memory}, 1);
    /* A cache must see every access, so it gets no window. */
    if (stretch.binding && caches) use_cache(site, processor, stretch.binding, address);
    int is_useless = stretch.binding && (caches || stretch.length <= 4UL * arrays[stretch.binding->array].element);
    if (is_useless && has_table(stretch.binding)) tabled[site] = stretch.binding;
    else if (!stretch.binding || !caches) __mw_windows[site] = (struct __mw_window){stretch.low + __mw_tag, stretch.length, 0};
}

void __mw_miss(int site, unsigned long address) {
    struct binding *binding = tabled[site];
    int processor = __mw_tag >> TAG_SHIFT;
    if (!binding || address - binding->start >= binding->bytes) return open_window(site, processor, address);
    int memory = binding->owners[divide(address - binding->start, arrays[binding->array].element)];
    unsigned *latest = &recent[site][((unsigned)processor << 16 | memory) * 0x9e3779b1u >> (32 - RECENT_BITS)];
    struct record *record = *latest ? &records[*latest - 1] : NULL;
    if (record && record->key.array == binding->array && record->key.first == processor && record->key.second == memory) record->count++;
    else *latest = add((struct key){'a', site, binding->array, processor, memory}, 1);
    if (caches) use_cache(site, processor, binding, address);
}

void __mw_find_target(int site, unsigned long address) {
    struct stretch stretch = stretch_of(address);
    unsigned long owner = stretch.binding ? (unsigned long)stretch.memory << TAG_SHIFT : 0;
    __mw_targets[site] = (struct __mw_target){stretch.low, stretch.length, stretch.binding ? 0 : ~0UL, owner};
}

void __mw_find_box(int placement, int nest, unsigned given, const long *positions) {
    const struct template *template = &templates[nest - 1];
    struct __mw_box *box = &__mw_boxes[placement];
    unsigned long processor = 0, outer = __mw_nest == nest ? __mw_tag >> TAG_SHIFT : 0;
    for (int index = 0; index < template->dimensions; index++) {
        const struct axis *axis = &template->axes[index];
        if (!(given >> index & 1)) {
            if (axis->processors > 1) processor += outer / axis->stride % axis->processors * axis->stride;
            continue;
        }
        if (positions[index] < 0 || positions[index] >= axis->extent) {
            add((struct key){'o', placement, 0, 0, 0}, 1);
            exit(70);
        }
        long low = positions[index] - modulo(positions[index], axis->block);
        box->low[index] = low;
        box->length[index] = axis->extent - low < axis->block ? axis->extent - low : axis->block;
        processor += coordinate(axis, positions[index]);
    }
    box->tag = processor << TAG_SHIFT;
}

/* For how many more turns all these sites stay in their windows. The list ends with NONE. */
unsigned long __mw_runway(const int *sites) {
    unsigned long turns = ~0UL;
    for (; *sites != NONE && turns; sites++) {
        const struct __mw_trail *trail = &__mw_trails[*sites];
        unsigned long length = __mw_windows[*sites].length;
        long stride = trail->stride;
        if (trail->offset >= length) return 0;
        unsigned long room = stride > 0 ? length - 1 - trail->offset : trail->offset;
        if (stride && room / labs(stride) < turns) turns = room / labs(stride);
    }
    return turns;
}

void __mw_credit(const int *sites, unsigned long turns) {
    for (; *sites != NONE; sites++) __mw_windows[*sites].count += turns;
}

/* A read in the subscripts of an assignment's target waits until the target's owner is known. */
void __mw_defer(int site, const volatile void *address) {
    if (__mw_deferred == deferral_room) deferrals = checked(realloc(deferrals, (deferral_room += 64) * sizeof *deferrals));
    deferrals[__mw_deferred++] = (struct deferral){site, address};
}

void __mw_settle(unsigned long from) {
    for (unsigned long index = from; index < __mw_deferred; index++) __mw_touch(deferrals[index].site, deferrals[index].address);
    __mw_deferred = from;
}

/* Returns the address if it became an array, and null if it is null or already in one. */
void *__mw_bind_local(int array, const volatile void *address) {
    if (!address || stretch_of((unsigned long)address).binding) return NULL;
    unsigned long start = (unsigned long)address, bytes = arrays[array].extents[0] * arrays[array].strides[0];
    /* A pointer's allocation may be shorter than its template allows, and must not hide the next one. */
    for (struct binding *other = bindings; other < bindings + binding_count; other++)
        if (other->start - start < bytes) bytes = other->start - start;
    bindings = checked(realloc(bindings, (binding_count + 1) * sizeof *bindings));
    bindings[binding_count++] = (struct binding){start, bytes, next_line, 0, array, NULL, NULL};
    if (caches) next_line += (bytes + line_bytes - 1) / line_bytes;
    close_all_windows();
    return (void *)start;
}

void *__mw_bind(int array, const volatile void *address) {
    __mw_bind_local(array, address);
    return (void *)address;
}

void __mw_unbind(void **address) {
    for (struct binding *binding = bindings; binding < bindings + binding_count; binding++) {
        if (binding->start != (unsigned long)*address) continue;
        free(binding->stamps);
        free(binding->owners);
        *binding = bindings[--binding_count];
        close_all_windows();
        return;
    }
}

void __mw_free(void *address) {
    __mw_unbind(&address);
    free(address);
}

/* In a nest it is the current processor's cache that drops the lines, and elsewhere every processor's. */
void __mw_invalidate(int array) {
    long first = __mw_nest ? (long)(__mw_tag >> TAG_SHIFT) : 0, end = __mw_nest ? first + 1 : processors;
    for (long processor = first; caches && processor < end; processor++) {
        struct line *lines = caches[processor].lines;
        for (long index = 0; lines && index < cache_sets * cache_ways; index++)
            if (array == NONE || lines[index].array == array) lines[index] = (struct line){0, 0, 0, 0};
    }
}

static void sweep(int site, const char *start, unsigned long bytes) {
    struct binding *binding = bytes ? stretch_of((unsigned long)start).binding : NULL;
    for (unsigned long done = 0; binding && done < bytes; done += arrays[binding->array].element) __mw_touch(site, start + done);
}

void *__mw_copy(int read, int write, void *to, const void *from, unsigned long bytes) {
    sweep(read, from, bytes);
    sweep(write, to, bytes);
    return memmove(to, from, bytes);
}

void *__mw_fill(int write, void *to, int value, unsigned long bytes) {
    sweep(write, to, bytes);
    return memset(to, value, bytes);
}
