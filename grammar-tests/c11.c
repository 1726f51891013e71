/* flags: -std=c11 */
/* _Generic, atomics, variadic functions and wide strings. */
#include <stdarg.h>

#define KIND(x) _Generic(x, char: 1, signed char: 2, long: 3, long long: 4, const char *: 5, default: 6)
_Static_assert(sizeof(u"é😀") == 8 && sizeof(L"é") == 8 && sizeof(u8"é") == 3, "code units");
int kinds[] = {KIND((char)0), KIND((signed char)0), KIND(0L), KIND(0LL), KIND((const char *)0), KIND("")};
_Thread_local _Atomic int counter;

double sum(int n, ...)
{
    va_list list, again;
    va_start(list, n);
    va_copy(again, list);
    n = __atomic_fetch_add(&counter, n, __ATOMIC_RELAXED);
    va_end(list);
    return va_arg(again, double) + __func__[0];
}
