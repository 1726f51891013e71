/* Sorting, searching, tokens, division and parts of numbers. Like the other parts of the library, this is C without directives. */

void *malloc(unsigned long);
void free(void *);
void *memcpy(void *, const void *, unsigned long);
unsigned long strspn(const char *, const char *);
unsigned long strcspn(const char *, const char *);

/* A merge sort that makes the comparisons that glibc's makes, so that equal items keep their order. */
static void merge_sort(char *base, unsigned long count, unsigned long size, int (*compare)(const void *, const void *),
                       char *spare)
{
    char *left = base, *middle = base + count / 2 * size, *right = middle, *end = base + count * size, *out = spare;
    if (count < 2)
        return;
    merge_sort(base, count / 2, size, compare, spare);
    merge_sort(middle, count - count / 2, size, compare, spare);
    for (; left < middle && right < end; out += size) {
        if (compare(left, right) <= 0) {
            memcpy(out, left, size);
            left += size;
        } else {
            memcpy(out, right, size);
            right += size;
        }
    }
    memcpy(out, left, middle - left);
    memcpy(base, spare, right - base);
}

void qsort(void *base, unsigned long count, unsigned long size, int (*compare)(const void *, const void *))
{
    char *spare = malloc(count * size);
    merge_sort(base, count, size, compare, spare);
    free(spare);
}

void *bsearch(const void *key, const void *base, unsigned long count, unsigned long size,
              int (*compare)(const void *, const void *))
{
    unsigned long low = 0, high = count;
    while (low < high) {
        unsigned long middle = (low + high) / 2;
        const char *item = (const char *)base + middle * size;
        int order = compare(key, item);
        if (order == 0)
            return (void *)item;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return 0;
}

char *strsep(char **rest, const char *delimiters)
{
    char *token = *rest, *end;
    if (!token)
        return 0;
    end = token + strcspn(token, delimiters);
    *rest = *end ? end + 1 : 0;
    *end = 0;
    return token;
}

char *strtok_r(char *text, const char *delimiters, char **rest)
{
    char *token = text ? text : *rest, *end;
    token += strspn(token, delimiters);
    end = token + strcspn(token, delimiters);
    *rest = end;
    if (*end) {
        *end = 0;
        *rest = end + 1;
    }
    return *token ? token : 0;
}

static char *rest_of_tokens;

char *strtok(char *text, const char *delimiters)
{
    return strtok_r(text, delimiters, &rest_of_tokens);
}

struct int_division { int quot, rem; };
struct long_division { long quot, rem; };

struct int_division div(int dividend, int divisor)
{
    struct int_division result;
    result.quot = dividend / divisor;
    result.rem = dividend % divisor;
    return result;
}

struct long_division ldiv(long dividend, long divisor)
{
    struct long_division result;
    result.quot = dividend / divisor;
    result.rem = dividend % divisor;
    return result;
}

struct long_division lldiv(long dividend, long divisor)
{
    return ldiv(dividend, divisor);
}

double trunc(double);
double copysign(double, double);
double ldexp(double, int);
int ilogb(double);

double modf(double number, double *whole)
{
    *whole = trunc(number);
    return copysign(number == *whole ? 0 : number - *whole, number);
}

double frexp(double number, int *exponent)
{
    *exponent = number == 0 || number - number != 0 ? 0 : ilogb(number) + 1;
    return ldexp(number, -*exponent);
}
