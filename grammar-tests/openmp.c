/* flags: -fopenmp */
/* Pragmas stay on the statement that follows them, or on an empty region at a block's end. */
#include <omp.h>
#define CRITICAL _Pragma("omp critical")

void parallel(int n, double *a)
{
#pragma omp parallel
    {
#pragma omp for schedule(static)
        for (int i = 0; i < n; i++)
            a[i] = omp_get_thread_num();
        CRITICAL a[0]++;
#pragma omp barrier
    }
}
