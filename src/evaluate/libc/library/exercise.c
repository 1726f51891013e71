/* For tests: prints what the library does with many inputs. It is linked once with ours and once with glibc's. */
#define _GNU_SOURCE
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof array / sizeof *array)

long mpiweave_replaced_generator(void) { abort(); }

static unsigned pick(unsigned choices)
{
    static unsigned long state = 1;
    state = state * 6364136223846793005UL + 1442695040888963407UL;
    return (state >> 33) % choices;
}

static void generators(void)
{
    unsigned short parts[7] = {1, 2, 3, 4, 5, 6, 7};
    for (int round = 0; round < 40; round++) {
        unsigned seed = round == 1 ? 0 : pick(1u << 31) * 2 + 1;
        for (int index = 0; index < 70; index++) {
            printf("%d ", rand());
            printf("%ld %a %d ", random(), drand48(), rand_r(&seed));
            printf("%ld ", lrand48());
            printf("%ld %ld\n", mrand48(), nrand48(parts));
        }
        srand(round == 1 ? 0 : seed);
        if (round % 3 == 0)
            srand48(-(long)seed);
        else if (round % 3 == 1)
            printf("%d\n", seed48(parts)[1]);
        else
            lcong48(parts);
    }
}

static int by_first_byte(const void *left, const void *right)
{
    printf("%d,%d ", ((const char *)left)[1], ((const char *)right)[1]);
    return *(const char *)left - *(const char *)right;
}

static void sorting(void)
{
    for (int count = 0; count < 40; count++) {
        char items[40][3], key[3] = {pick(6), 0, 0}, (*found)[3];
        for (int index = 0; index < count; index++)
            items[index][0] = pick(6), items[index][1] = index;
        qsort(items, count, 3, by_first_byte);
        for (int index = 0; index < count; index++)
            printf("%d ", items[index][1]);
        found = bsearch(key, items, count, 3, by_first_byte);
        printf("%ld %d %ld\n", found ? found - items : -1, div(count - 20, 3).rem, ldiv(count - 20, -3).quot);
    }
}

static void tokens(void)
{
    for (int round = 0; round < 200; round++) {
        char text[9] = "", copy[9], *rest = copy, *token;
        for (int index = 0; index < 8; index++)
            text[index] = "ab,, "[pick(6)];
        strcpy(copy, text);
        for (token = strtok(text, ", "); token; token = strtok(NULL, ","))
            printf("[%s]", token);
        while ((token = strsep(&rest, ",")))
            printf("<%s>", token);
        puts("");
    }
}

static void options(void)
{
    static char *words[] = {"-a", "-b", "-ab", "-b7", "-c", "-cx", "-z", "-", "--", "one", "two", "--size", "--size=3",
                            "--si", "--s", "--sign", "--flag", "--flag=1", "--all", "-all", "-size", "--none", "-:"};
    static const char *letters[] = {"ab:c::", ":ab:c::", "+ab:c::", "-ab:c::", "+:b:s"};
    static int flag;
    static struct option names[] = {{"size", 1, 0, 's'}, {"sign", 2, 0, 'g'}, {"flag", 0, &flag, 9}, {"all", 0, 0, 'a'},
                                    {"allow", 0, 0, 'w'}, {0, 0, 0, 0}};
    opterr = 0;
    for (int round = 0; round < 6000; round++) {
        char *argv[9] = {"program"};
        int argc = 1 + pick(8), result, chosen = -1;
        const char *accepted = letters[pick(COUNT(letters))];
        for (int index = 1; index < argc; index++)
            printf("%s ", argv[index] = words[pick(COUNT(words))]);
        optind = flag = 0;
        do {
            result = round % 3 == 0   ? getopt(argc, argv, accepted)
                     : round % 3 == 1 ? getopt_long(argc, argv, accepted, names, &chosen)
                                      : getopt_long_only(argc, argv, accepted, names, &chosen);
            printf("(%d %d %d %s %d %d)", result, optind, optopt, optarg ? optarg : "", chosen, flag);
        } while (result != -1);
        for (int index = 1; index < argc; index++)
            printf(" %s", argv[index]);
        printf(" with %s\n", accepted);
    }
}

static void splitting(void)
{
    const double numbers[] = {0.0, -0.0, 1, -3, 2.75, -0.1, 40.5, 1e300, 5e-324, INFINITY, -INFINITY};
    for (unsigned index = 0; index < COUNT(numbers); index++) {
        int exponent;
        double whole, fraction = modf(numbers[index], &whole), mantissa = frexp(numbers[index], &exponent);
        printf("%a %a %a %d\n", whole, fraction, mantissa, exponent);
    }
}

int main(void)
{
    generators();
    sorting();
    tokens();
    options();
    splitting();
    return 0;
}
