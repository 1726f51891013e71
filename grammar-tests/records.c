/* Layout shows in sizes and offsets: bit-fields, packing, alignment and anonymous members. */
#include <stddef.h>

struct bits { char c; unsigned low : 3, : 0; int high : 9; long wide : 40; };
struct __attribute__((packed)) tight { char c; int i; };
#pragma pack(push, 2)
struct two { char c; double d; };
#pragma pack(pop)
struct spaced { char c; _Alignas(32) int i; struct { short inner; }; };
enum __attribute__((packed)) small { LOW, HIGH = 200 };

size_t sizes[] = {sizeof(struct bits), sizeof(struct tight), sizeof(struct two), sizeof(struct spaced),
                  offsetof(struct spaced, inner), sizeof(enum small)};

struct two copy(struct two *from, struct bits *b, struct spaced s)
{
    b->low = b->low - HIGH < 0;
    s.inner = copy(from, b, s).c;
    return *from;
}
