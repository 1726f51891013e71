/* Reaches the library's own functions, and tells its calls from the program's.
 *
 * Each wrapper has both names, `MPI_Send` and `PMPI_Send`. Fortran's bindings call the second, and so does a program
 * that defines the first itself. So does the library, as for file I/O, and those calls are not recorded. */

#if MPI_VERSION >= 4 || (defined OMPI_MAJOR_VERSION && OMPI_MAJOR_VERSION >= 5)
/* Open MPI 5 has all of MPI 4's ways to send but the large counts, and gives its version as 3. */
#define HAS_MPI_4_SENDS 1
#elif defined OPEN_MPI
#include <mpi-ext.h>
#endif

/* Follows a wrapper's definition. */
#define SECOND_NAME_OF(wrapper, name) \
    extern __typeof__(wrapper) second_##name __asm__("P" #name) __attribute__((alias(#name)));
#define SECOND_NAME(name) SECOND_NAME_OF(name, name)

static __attribute__((noinline)) void *find_real(void **known, const char *name) {
    int programs_errno = errno;
    void *found = dlsym(RTLD_NEXT, name);
    if (!found) {
        fprintf(stderr, "mpiweave: this program's MPI has no %s; name its compiler with --mpicc\n", name);
        _exit(2);
    }
    __atomic_store_n(known, found, __ATOMIC_RELAXED);
    errno = programs_errno;
    return found;
}

#define REAL_OF(wrapper, name)                                                \
    ({                                                                        \
        static void *known;                                                   \
        void *found = __atomic_load_n(&known, __ATOMIC_RELAXED);              \
        (__typeof__(&wrapper))(found ? found : find_real(&known, "P" #name)); \
    })
#define REAL(name) REAL_OF(name, name)

/* Open MPI's components are libraries of their own. A call that the library makes last returns to the recorder. */
static int is_in_library(void *address) {
    static void *known;
    Dl_info caller, library, recorder;
    if (!dladdr(address, &caller) || !caller.dli_fname) return 0;
    if (dladdr(find_real(&known, "PMPI_Send"), &library) && library.dli_fbase == caller.dli_fbase) return 1;
    if (dladdr(&known, &recorder) && recorder.dli_fbase == caller.dli_fbase) return 1;
    const char *slash = strrchr(caller.dli_fname, '/'), *name = slash ? slash + 1 : caller.dli_fname;
    return strstr(name, ".so") && (strncmp(name, "mca_", 4) == 0 || strncmp(name, "libmca_", 7) == 0);
}
