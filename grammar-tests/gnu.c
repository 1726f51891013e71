/* Statement expressions, typeof, __auto_type, builtins, asm, and types that are not computed with. */
#define MAX(a, b) ({ __auto_type x = (a); typeof(b) y = (b); x > y ? x : y; })
typedef float lanes __attribute__((vector_size(16)));
typedef int byte __attribute__((mode(QI)));

long gnu(int i, byte b, lanes v, double _Complex z)
{
    __uint128_t wide = (unsigned __int128)1 << 100;
    if (__builtin_expect(i < 0, 0))
        __builtin_unreachable();
    __asm__ volatile("" : "+r"(i) : "r"(b) : "memory");
    v[1] = __real__(z * z);
    i = __builtin_choose_expr(__builtin_types_compatible_p(long, long long), 1.5, __builtin_popcount(i));
    i = ({ if (b) goto last; i++; last: i; });
    return MAX(i, 2L) + (wide >> 99);
}
