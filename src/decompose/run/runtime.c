/* Counts an instrumented program's accesses by site, array, processor and memory, and simulates its caches.
 *
 * It reads the layout, as whole numbers, from the file that MPIWEAVE_LAYOUT names, so one build serves any layout.
 * At exit it writes one record a line to MPIWEAVE_COUNTS. SITES and PLACEMENTS are defined ahead of this text. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "probes.h"

enum { TAG_SHIFT = 48, DIMENSIONS = 8, NONE = -1, RECENT_BITS = 6 };
/* In turns of a loop: the longest period that is replayed, and a runway that makes looking for one needless. */
enum { LONGEST_PERIOD = 4096, LONG_RUNWAY = 32 };
/* After a vain search for a period, a loop looks ahead so many times without one. */
enum { PAUSE = 8 };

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
struct cache { struct line *lines; unsigned long misses; };
struct key { int kind, site, array, first, second; };
struct record { struct key key; unsigned long count; };
/* For `reach` more turns of a loop, each access has the processor and the memory that it had `period` turns before. */
struct rhythm { unsigned long period, reach; };
/* A cache must see every access, so a site then has its window here. With it come the line that it last used, in which
 * cache and under which number, that line's addresses, and its array's start, element size and stamps. */
struct visit {
    unsigned long low, length, number, line_low, start, element;
    struct line *line; struct cache *cache; struct stamp *stamps; struct binding *binding;
};
struct deferral { int site; const volatile void *address; };

struct __mw_window __mw_windows[SITES + 1];
struct __mw_target __mw_targets[SITES + 1];
struct __mw_box __mw_boxes[PLACEMENTS + 1];
struct __mw_trail __mw_trails[SITES + 1];
unsigned long __mw_tag, __mw_deferred;
int __mw_nest, __mw_logging;

static struct template *templates;
static struct array *arrays;
static struct binding *bindings;
static struct cache *caches;
static struct deferral *deferrals;
/* In the order of first use. The table holds their numbers plus one, by hash. */
static struct record *records;
static unsigned long *table, table_size, record_count, binding_count, deferral_room;
/* The record that each site last counted for, and that its window does, plus one. */
static unsigned long open_records[SITES + 1];
/* For a site that windows do not serve: the array that it is in, and its latest records plus one, by hash. */
static struct binding *tabled[SITES + 1];
static unsigned recent[SITES + 1][1 << RECENT_BITS];
static struct visit visits[SITES + 1];
/* The running loop's rhythm, with no period if it goes by windows, and the record of each site in each turn of one. */
static struct rhythm rhythm;
static unsigned long *logged, logged_count, logged_room, logged_turns, vain_looks;
static long processors, cache_sets, cache_ways, line_bytes;
/* `now` counts the uses of all caches. */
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
    visits[site].length = 0, visits[site].binding = NULL;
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
    unsigned long misses = 0;
    for (long processor = 0; caches && processor < processors; processor++) misses += caches[processor].misses;
    if (caches) fprintf(file, "c %lu %lu\n", now - misses, misses);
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

/* Finds the line that holds an address, or evicts the least recently used one for it. */
static __attribute__((noinline)) void visit_line(struct visit *visit, unsigned long address) {
    unsigned long index = divide(address - visit->start, line_bytes), wanted = visit->binding->first_line + index;
    struct line *set = &visit->cache->lines[modulo(wanted, cache_sets) * cache_ways], *line = NULL;
    for (struct line *way = set; way < set + cache_ways && !line; way++)
        if (way->number == wanted) line = way;
    if (!line) {
        unsigned long oldest = ~0UL;
        for (struct line *way = set; way < set + cache_ways; way++)
            line = way->used < oldest ? way : line, oldest = way->used < oldest ? way->used : oldest;
        visit->cache->misses++;
        *line = (struct line){wanted, now, now, visit->binding->array};
    }
    visit->line = line, visit->number = wanted, visit->line_low = visit->start + index * line_bytes;
}

/* Write-through, and with no coherence. Writes have odd site numbers. */
static inline __attribute__((always_inline)) void use_cache(int site, unsigned long address) {
    struct visit *visit = &visits[site];
    int processor = __mw_tag >> TAG_SHIFT;
    now++;
    if (address - visit->line_low >= (unsigned long)line_bytes || visit->line->number != visit->number) visit_line(visit, address);
    visit->line->used = now;
    struct stamp *stamp = &visit->stamps[divide(address - visit->start, visit->element)];
    if (site % 2) *stamp = (struct stamp){now, processor, site};
    else if (stamp->processor != processor && stamp->time > visit->line->filled)
        add((struct key){'s', site, visit->binding->array, stamp->site, 0}, 1);
}

/* Uses the current processor's cache, and keeps doing so for `length` addresses from `low` on. */
static inline __attribute__((always_inline))
void start_visit(int site, struct binding *binding, unsigned long address, unsigned long low, unsigned long length) {
    struct visit *visit = &visits[site];
    struct cache *cache = &caches[__mw_tag >> TAG_SHIFT];
    if (!cache->lines) cache->lines = checked(calloc(cache_sets * cache_ways, sizeof *cache->lines));
    if (visit->binding != binding) {
        visit->binding = binding, visit->start = binding->start, visit->element = arrays[binding->array].element;
        if (!binding->stamps) binding->stamps = checked(calloc(binding->bytes / visit->element, sizeof *binding->stamps));
        visit->stamps = binding->stamps;
    }
    visit->low = low + __mw_tag, visit->length = length, visit->cache = cache, visit->line_low = address + 1;
    use_cache(site, address);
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
    int is_useless = stretch.binding && stretch.length <= 4UL * arrays[stretch.binding->array].element;
    if (is_useless && has_table(stretch.binding)) tabled[site] = stretch.binding, stretch.length = 0;
    if (stretch.binding && caches) start_visit(site, stretch.binding, address, stretch.low, stretch.length);
    else __mw_windows[site] = (struct __mw_window){stretch.low + __mw_tag, stretch.length, 0};
}

static __attribute__((noinline)) void look_up(int site, unsigned long address) {
    struct binding *binding = tabled[site];
    int processor = __mw_tag >> TAG_SHIFT;
    if (!binding || address - binding->start >= binding->bytes) return open_window(site, processor, address);
    int memory = binding->owners[divide(address - binding->start, arrays[binding->array].element)];
    unsigned *latest = &recent[site][((unsigned)processor << 16 | memory) * 0x9e3779b1u >> (32 - RECENT_BITS)];
    struct record *record = *latest ? &records[*latest - 1] : NULL;
    if (record && record->key.array == binding->array && record->key.first == processor && record->key.second == memory) record->count++;
    else *latest = add((struct key){'a', site, binding->array, processor, memory}, 1);
    open_records[site] = *latest;
    if (caches) start_visit(site, binding, address, 0, 0);
}

void __mw_miss(int site, unsigned long address) {
    if (address + __mw_tag - visits[site].low >= visits[site].length) return look_up(site, address);
    __mw_windows[site].count++;
    use_cache(site, address);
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

/* Limits the reach to the turns in which a value that moves by `step` stays below `end`, and not below 0. */
static void stay_within(struct rhythm *found, unsigned long value, long step, unsigned long end) {
    unsigned long turns = value >= end ? 0 : !step ? ~0UL : divide(step > 0 ? end - 1 - value : value, labs(step));
    if (turns < found->reach) found->reach = turns;
}

static unsigned long gcd(unsigned long one, unsigned long other) {
    return other ? gcd(other, modulo(one, other)) : one;
}

/* A position's owner repeats with a period, or if that is too long stays the same within a block. */
static void follow_position(struct rhythm *found, const struct axis *axis, long position, long step) {
    if (!step || axis->processors == 1) return;
    unsigned long cycle = axis->block * axis->processors, own = divide(cycle, gcd(cycle, labs(step)));
    unsigned long period = own > LONGEST_PERIOD ? own : own * divide(found->period, gcd(found->period, own));
    if (period <= LONGEST_PERIOD && 2 * cycle <= (unsigned long)axis->extent) found->period = period;
    else stay_within(found, modulo(position, axis->block), step, axis->block);
}

/* Subscripts move by fixed steps until one of them leaves its dimension. */
static void follow_address(struct rhythm *found, unsigned long address, long stride) {
    struct stretch stretch = stretch_of(address);
    const struct binding *binding = stretch.binding;
    if (!binding) return stay_within(found, address - stretch.low, stride, stretch.length);
    const struct array *array = &arrays[binding->array];
    const struct template *template = &templates[array->template];
    long offset = address - binding->start, subscripts[DIMENSIONS], steps[DIMENSIONS], moved = 0;
    stay_within(found, offset, stride, binding->bytes);
    for (int index = 0; index < array->dimensions && found->reach; index++) {
        subscripts[index] = modulo(divide(offset, array->strides[index]), array->extents[index]);
        steps[index] = modulo(divide(offset + stride, array->strides[index]), array->extents[index]) - subscripts[index];
        stay_within(found, subscripts[index], steps[index], array->extents[index]);
        moved += steps[index] * array->strides[index];
    }
    if (moved != stride) found->reach = 0;
    for (int index = 0; index < template->dimensions && found->reach; index++) {
        const struct alignment *along = &array->along[index];
        long position = along->scale * subscripts[along->subscript] + along->offset;
        follow_position(found, &template->axes[index], position, along->scale * steps[along->subscript]);
    }
}

static struct rhythm rhythm_of(const int *sites) {
    struct rhythm found = {1, ~0UL};
    for (; *sites != NONE && found.reach; sites++) {
        const struct __mw_trail *trail = &__mw_trails[*sites];
        if (!trail->axis) {
            follow_address(&found, trail->address, trail->stride);
            continue;
        }
        const struct axis *axis = &templates[trail->template].axes[trail->axis - 1];
        stay_within(&found, trail->address, trail->stride, axis->extent);
        follow_position(&found, axis, trail->address, trail->stride);
    }
    return found;
}

/* Notes what the turn has counted for. After a whole period, gives the turns that repeat it. */
static unsigned long log_turn(const int *sites) {
    for (; *sites != NONE; sites++) {
        if (logged_count == logged_room) logged = checked(realloc(logged, (logged_room = 2 * logged_room + 64) * sizeof *logged));
        logged[logged_count++] = open_records[*sites];
    }
    __mw_logging = ++logged_turns < rhythm.period;
    return __mw_logging ? 0 : rhythm.reach - rhythm.period;
}

/* For how many more turns these sites need no probe: while all stay in their windows, or repeat the period that has just
 * been logged. The list ends with NONE. */
unsigned long __mw_runway(const int *sites) {
    if (__mw_logging) return log_turn(sites);
    struct rhythm windows = {0, ~0UL};
    for (const int *site = sites; *site != NONE && windows.reach; site++)
        stay_within(&windows, __mw_trails[*site].offset, __mw_trails[*site].stride, __mw_windows[*site].length);
    rhythm = windows;
    if (caches || windows.reach >= LONG_RUNWAY || vain_looks++ % PAUSE) return windows.reach;
    struct rhythm found = rhythm_of(sites);
    if (found.reach < 2 * found.period + windows.reach + LONG_RUNWAY) return windows.reach;
    rhythm = found, __mw_logging = 1, logged_count = logged_turns = vain_looks = 0;
    return 0;
}

void __mw_credit(const int *sites, unsigned long turns) {
    if (!rhythm.period) {
        for (; *sites != NONE; sites++) __mw_windows[*sites].count += turns;
        return;
    }
    unsigned long periods = divide(turns, rhythm.period), rest = modulo(turns, rhythm.period) * (logged_count / rhythm.period);
    for (unsigned long index = 0; index < logged_count; index++)
        if (logged[index]) records[logged[index] - 1].count += periods + (index < rest);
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
