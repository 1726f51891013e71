/* MPI's constants keep their names, also under a cast or an operator. */
#include <mpi.h>
#include <stddef.h>

int main(void)
{
    char name[MPI_MAX_PROCESSOR_NAME + 1];
    MPI_Status status;
    MPI_Init(NULL, NULL);
    MPI_Recv(name, 1, MPI_CHAR, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
    return status.MPI_SOURCE == MPI_PROC_NULL || MPI_PROC_NULL == -1;
}
