/* What an instrumented program calls. This text goes in front of preprocessed code, so it has no directives.
 *
 * Every probe first tries a window of addresses or positions in which the answer is the one that it found last.
 * The current processor is kept as a tag above the 48 bits of an address, so that one comparison tests both. */

struct __mw_window { unsigned long low, length, count; };
/* Entering an assignment turns the tag into (tag & keep) | owner. */
struct __mw_target { unsigned long low, length, keep, owner; };
struct __mw_box { unsigned long low[8], length[8], tag; };
struct __mw_context { unsigned long tag; int nest; };
/* A site's last address, how far that was from the one before, and how far it is into the site's window.
 * A site that follows a position has the number of its template, and one more than that of its axis. */
struct __mw_trail { unsigned long address, stride, offset; int template, axis; };

extern struct __mw_window __mw_windows[];
extern struct __mw_target __mw_targets[];
extern struct __mw_box __mw_boxes[];
extern struct __mw_trail __mw_trails[];
extern unsigned long __mw_tag;
/* One more than the number of the template that places the running code, or 0 outside all nests. */
extern int __mw_nest;
extern unsigned long __mw_deferred;
/* Whether __mw_runway must see each turn of the running loop. */
extern int __mw_logging;

void __mw_miss(int site, unsigned long address);
void __mw_find_target(int site, unsigned long address);
void __mw_find_box(int placement, int nest, unsigned given, const long *positions);
unsigned long __mw_runway(const int *sites);
void __mw_credit(const int *sites, unsigned long turns);
void __mw_defer(int site, const volatile void *address);
void __mw_settle(unsigned long from);
void *__mw_bind(int array, const volatile void *address);
void *__mw_bind_local(int array, const volatile void *address);
void __mw_unbind(void **address);
void __mw_free(void *address);
void __mw_invalidate(int array);
void *__mw_copy(int read, int write, void *to, const void *from, unsigned long bytes);
void *__mw_fill(int write, void *to, int value, unsigned long bytes);

static __inline__ __attribute__((always_inline, unused)) void __mw_touch(int site, const volatile void *address) {
    struct __mw_window *window = &__mw_windows[site];
    if (__builtin_expect((unsigned long)address + __mw_tag - window->low < window->length, 1)) window->count++;
    else __mw_miss(site, (unsigned long)address);
}

static __inline__ __attribute__((always_inline, unused))
void __mw_mark(int site, unsigned long address, unsigned long offset) {
    struct __mw_trail *trail = &__mw_trails[site];
    trail->stride = address - trail->address;
    trail->address = address;
    trail->offset = offset;
}

/* The probe for a loop in which addresses move by fixed strides. */
static __inline__ __attribute__((always_inline, unused)) void __mw_follow(int site, const volatile void *address) {
    __mw_touch(site, address);
    __mw_mark(site, (unsigned long)address, (unsigned long)address + __mw_tag - __mw_windows[site].low);
}

/* Moves to the owner of an assignment's target, unless a nest has placed it. Returns the tag to go back to. */
static __inline__ __attribute__((always_inline, unused)) unsigned long __mw_enter(int site, const volatile void *address) {
    struct __mw_target *target = &__mw_targets[site];
    unsigned long outer = __mw_tag;
    if (__mw_nest) return outer;
    if (__builtin_expect((unsigned long)address - target->low >= target->length, 0))
        __mw_find_target(site, (unsigned long)address);
    __mw_tag = (outer & target->keep) | target->owner;
    return outer;
}

static __inline__ __attribute__((always_inline, unused)) void __mw_restore(const struct __mw_context *outer) {
    __mw_tag = outer->tag;
    __mw_nest = outer->nest;
}
