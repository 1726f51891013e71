/* Preloaded into every process of a build by `mpiweave capture`. A process that may be compiling leaves one file in
 * $MPIWEAVE_CAPTURE: its folder, the path that it was started by, $CPATH, $C_INCLUDE_PATH, $CCC_OVERRIDE_OPTIONS and
 * then its arguments, each ended by a zero byte. */
#define _XOPEN_SOURCE 700
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/auxv.h>
#include <unistd.h>

/* Other languages count too, so that a build without C can be told from one that is up to date. */
static int may_name_source(const char *word) {
    static const char *const endings[] = {"c", "cc", "cpp", "cxx", "f", "f90"};
    const char *dot = strrchr(word, '.');
    size_t i;
    for (i = 0; dot && i < sizeof endings / sizeof *endings; i++)
        if (strcasecmp(dot + 1, endings[i]) == 0) return 1;
    return word[0] == '@' || strncmp(word, "-x", 2) == 0;
}

static void write_field(FILE *log, const char *text) {
    if (text) fputs(text, log);
    fputc(0, log);
}

/* A build deletes its response files, so their text is kept in the argument's place, after a byte 1. */
static void write_argument(FILE *log, const char *word) {
    FILE *response = word[0] == '@' ? fopen(word + 1, "r") : NULL;
    if (response) {
        int byte;
        fputc(1, log);
        while ((byte = fgetc(response)) > 0) fputc(byte, log);
        fclose(response);
    } else {
        fputs(word, log);
    }
    fputc(0, log);
}

/* glibc gives a constructor the arguments of main. */
__attribute__((constructor)) static void record(int argc, char **argv) {
    const char *folder = getenv("MPIWEAVE_CAPTURE");
    char here[4096], name[4096];
    int i, descriptor, is_wanted = 0;
    FILE *log;

    for (i = 1; i < argc; i++) is_wanted |= may_name_source(argv[i]);
    if (!folder || !is_wanted || !getcwd(here, sizeof here)) return;
    if (snprintf(name, sizeof name, "%s/XXXXXX", folder) >= (int)sizeof name) return;
    if ((descriptor = mkstemp(name)) < 0 || !(log = fdopen(descriptor, "w"))) return;
    write_field(log, here);
    write_field(log, (const char *)getauxval(AT_EXECFN));
    write_field(log, getenv("CPATH"));
    write_field(log, getenv("C_INCLUDE_PATH"));
    write_field(log, getenv("CCC_OVERRIDE_OPTIONS"));
    for (i = 0; i < argc; i++) write_argument(log, argv[i]);
    fclose(log);
}
