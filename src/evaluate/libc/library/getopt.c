/* getopt and getopt_long as in glibc, which moves operands behind the options. No message is printed. */

char *getenv(const char *);
char *strchr(const char *, int);
unsigned long strcspn(const char *, const char *);
int strcmp(const char *, const char *);
int strncmp(const char *, const char *, unsigned long);

struct long_option { const char *name; int has_arg; int *flag; int val; };
enum { NO_ARGUMENT, REQUIRED_ARGUMENT };
enum { PERMUTE, STOP_AT_OPERAND, RETURN_OPERANDS };
enum { NOT_LONG = -2 };

char *optarg;
int optind = 1, opterr = 1, optopt = '?';

/* The letters of a word such as -abc that are still to come. */
static char *pending_letters;
/* The operands that were passed over are argv[first_operand] up to argv[end_of_operands]. */
static int first_operand, end_of_operands, operand_policy, has_started, rejected_option;

static int is_operand(const char *word)
{
    return word[0] != '-' || word[1] == 0;
}

/* Moves the options read since the last operand in front of the operands. */
static void gather_operands(char **argv)
{
    for (; end_of_operands < optind; end_of_operands++, first_operand++) {
        char *option = argv[end_of_operands];
        int index;
        for (index = end_of_operands; index > first_operand; index--)
            argv[index] = argv[index - 1];
        argv[first_operand] = option;
    }
}

/* Whether argv[optind] is left at a word to look at. */
static int find_next_word(int argc, char **argv)
{
    if (end_of_operands > optind)
        end_of_operands = optind;
    if (first_operand > optind)
        first_operand = optind;
    if (operand_policy == PERMUTE) {
        gather_operands(argv);
        while (optind < argc && is_operand(argv[optind]))
            optind++;
        end_of_operands = optind;
    }
    if (optind < argc && strcmp(argv[optind], "--") == 0) {
        optind++;
        gather_operands(argv);
        optind = end_of_operands = argc;
    }
    if (optind < argc)
        return 1;
    if (first_operand != end_of_operands)
        optind = first_operand;
    return 0;
}

static int reject(int option, int result)
{
    rejected_option = option;
    return result;
}

/* The option that `name` spells or alone abbreviates. -1 if there is none, and -2 if there are several. */
static int match_name(const char *name, unsigned long length, const struct long_option *options, int one_dash)
{
    int index, found = -1, is_ambiguous = 0;
    for (index = 0; options[index].name; index++) {
        const struct long_option *option = options + index;
        if (strncmp(option->name, name, length) != 0)
            continue;
        if (option->name[length] == 0)
            return index;
        if (found < 0)
            found = index;
        else if (one_dash || option->has_arg != options[found].has_arg || option->flag != options[found].flag
                 || option->val != options[found].val)
            is_ambiguous = 1;
    }
    return is_ambiguous ? -2 : found;
}

static int read_long_option(int argc, char **argv, const char *letters, const struct long_option *options,
                            int *chosen, int one_dash)
{
    int has_two_dashes = argv[optind][1] == '-';
    char *name = argv[optind] + 1 + has_two_dashes, *end = name + strcspn(name, "=");
    int index = match_name(name, end - name, options, one_dash);
    if (index == -1 && !has_two_dashes && strchr(letters, *name))
        return NOT_LONG;
    optind++;
    if (index < 0)
        return reject(0, '?');
    if (*end && options[index].has_arg == NO_ARGUMENT)
        return reject(options[index].val, '?');
    if (*end)
        optarg = end + 1;
    else if (options[index].has_arg == REQUIRED_ARGUMENT && optind < argc)
        optarg = argv[optind++];
    else if (options[index].has_arg == REQUIRED_ARGUMENT)
        return reject(options[index].val, letters[0] == ':' ? ':' : '?');
    if (chosen)
        *chosen = index;
    if (!options[index].flag)
        return options[index].val;
    *options[index].flag = options[index].val;
    return 0;
}

static int read_letter(int argc, char **argv, const char *letters)
{
    char letter = *pending_letters++;
    const char *listed = strchr(letters, letter);
    if (*pending_letters == 0)
        optind++;
    if (!listed || letter == ':' || letter == ';')
        return reject(letter, '?');
    if (listed[1] != ':')
        return letter;
    if (*pending_letters) {
        optarg = pending_letters;
        optind++;
    } else if (listed[2] != ':' && optind < argc) {
        optarg = argv[optind++];
    } else if (listed[2] != ':') {
        letter = reject(letter, letters[0] == ':' ? ':' : '?');
    }
    pending_letters = 0;
    return letter;
}

static int read_option(int argc, char **argv, const char *letters, const struct long_option *options, int *chosen,
                       int one_dash)
{
    char *word;
    if (pending_letters && *pending_letters)
        return read_letter(argc, argv, letters);
    if (!find_next_word(argc, argv))
        return -1;
    word = argv[optind];
    if (is_operand(word) && operand_policy == STOP_AT_OPERAND)
        return -1;
    if (is_operand(word)) {
        optarg = argv[optind++];
        return 1;
    }
    if (options && (word[1] == '-' || (one_dash && (word[2] || !strchr(letters, word[1]))))) {
        int result = read_long_option(argc, argv, letters, options, chosen, one_dash);
        if (result != NOT_LONG)
            return result;
    }
    pending_letters = word + 1;
    return read_letter(argc, argv, letters);
}

static int next_option(int argc, char **argv, const char *letters, const struct long_option *options, int *chosen,
                       int one_dash, int is_posix)
{
    int result;
    if (optind == 0 || !has_started) {
        optind += optind == 0;
        first_operand = end_of_operands = optind;
        pending_letters = 0;
        is_posix = is_posix || letters[0] == '+' || getenv("POSIXLY_CORRECT");
        operand_policy = letters[0] == '-' ? RETURN_OPERANDS : is_posix ? STOP_AT_OPERAND : PERMUTE;
        has_started = 1;
    }
    optarg = 0;
    result = read_option(argc, argv, letters + (letters[0] == '-' || letters[0] == '+'), options, chosen, one_dash);
    optopt = rejected_option;
    return result;
}

int getopt(int argc, char **argv, const char *letters)
{
    return next_option(argc, argv, letters, 0, 0, 0, 0);
}

int __posix_getopt(int argc, char **argv, const char *letters)
{
    return next_option(argc, argv, letters, 0, 0, 0, 1);
}

int getopt_long(int argc, char **argv, const char *letters, const struct long_option *options, int *chosen)
{
    return next_option(argc, argv, letters, options, chosen, 0, 0);
}

int getopt_long_only(int argc, char **argv, const char *letters, const struct long_option *options, int *chosen)
{
    return next_option(argc, argv, letters, options, chosen, 1, 0);
}
