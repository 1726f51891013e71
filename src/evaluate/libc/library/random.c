/* The generators of glibc, bit for bit. */

/* random() adds the words made 31 and 3 steps ago, and drops the lowest bit. */
static unsigned lagged_words[31];
static int oldest_word, is_seeded, is_replaced;

/* It has no body, so its result is unknown. */
long mpiweave_replaced_generator(void);

static unsigned next_word(void)
{
    unsigned word = lagged_words[oldest_word] + lagged_words[(oldest_word + 28) % 31];
    lagged_words[oldest_word] = word;
    oldest_word = (oldest_word + 1) % 31;
    return word;
}

static void seed_words(unsigned seed)
{
    int word = seed ? seed : 1, index;
    for (index = 0; index < 31; index++) {
        lagged_words[index] = word;
        word = 16807L * (word % 127773) - 2836L * (word / 127773);
        word = word < 0 ? word + 2147483647 : word;
    }
    oldest_word = 3;
    for (index = 0; index < 310; index++)
        next_word();
    is_seeded = 1;
}

static long next_random(void)
{
    if (is_replaced)
        return mpiweave_replaced_generator();
    if (!is_seeded)
        seed_words(1);
    return next_word() >> 1;
}

void srandom(unsigned seed) { seed_words(seed); }
void srand(unsigned seed) { seed_words(seed); }
long random(void) { return next_random(); }
int rand(void) { return next_random(); }

char *setstate(char *state)
{
    (void)state;
    is_replaced = 1;
    return (char *)mpiweave_replaced_generator();
}

char *initstate(unsigned seed, char *state, unsigned long size)
{
    (void)seed;
    while (size > 0)
        state[--size] = mpiweave_replaced_generator();
    return setstate(state);
}

int rand_r(unsigned *seed)
{
    unsigned first = *seed * 1103515245 + 12345, second = first * 1103515245 + 12345;
    *seed = second * 1103515245 + 12345;
    return (first >> 16 & 2047) << 20 | (second >> 16 & 1023) << 10 | (*seed >> 16 & 1023);
}

/* The 48-bit linear congruential family. */
static unsigned short congruent_state[3], previous_state[3];
static unsigned long multiplier = 0x5DEECE66DUL, increment = 11;

static unsigned long joined(const unsigned short *parts)
{
    return (unsigned long)parts[2] << 32 | (unsigned long)parts[1] << 16 | parts[0];
}

static void split(unsigned long value, unsigned short *parts)
{
    parts[0] = value;
    parts[1] = value >> 16;
    parts[2] = value >> 32;
}

static unsigned long advance(unsigned short *state)
{
    unsigned long next = (joined(state) * multiplier + increment) & 0xFFFFFFFFFFFFUL;
    split(next, state);
    return next;
}

static void restart(unsigned long state, unsigned long new_multiplier, unsigned long new_increment)
{
    split(state, congruent_state);
    multiplier = new_multiplier;
    increment = new_increment;
}

double erand48(unsigned short *state) { return advance(state) / 281474976710656.0; }
long nrand48(unsigned short *state) { return advance(state) >> 17; }
long jrand48(unsigned short *state) { return (int)(advance(state) >> 16); }
double drand48(void) { return erand48(congruent_state); }
long lrand48(void) { return nrand48(congruent_state); }
long mrand48(void) { return jrand48(congruent_state); }
void srand48(long seed) { restart((unsigned long)seed << 16 | 0x330E, 0x5DEECE66DUL, 11); }
void lcong48(unsigned short *parts) { restart(joined(parts), joined(parts + 3), parts[6]); }

unsigned short *seed48(unsigned short *seed)
{
    split(joined(congruent_state), previous_state);
    restart(joined(seed), 0x5DEECE66DUL, 11);
    return previous_state;
}
