/* Promotions, the usual arithmetic conversions, and wrap-around in constants. */
unsigned wrapped = 0u - 1;
int narrowed = (signed char)200;
int negative_is_larger = -1 > 1u;
long hexadecimal = -0x80000000, decimal = -2147483648;
float rounded = 0.1;
int characters = 'a' + '\377' + 'ab';

long mix(char c, unsigned short s, unsigned u, long l, float f, _Bool b)
{
    c += 1;
    s <<= l;
    b = f;
    u = u / c;
    f = f * 2 + 0.5;
    return -s + (u < l) + ~c;
}
