/* The types of the model mpi.h. The generated part, with constants and prototypes, follows them. */
#pragma GCC system_header

#ifdef MPIWEAVE_OPEN_MPI
#include <stddef.h>
#define MPIWEAVE_HANDLE(tag, name) typedef struct tag *name
typedef long long MPI_Offset;
typedef long long MPI_Count;
typedef struct ompi_file_t *MPI_File;
typedef struct ompi_status_public_t {
    int MPI_SOURCE;
    int MPI_TAG;
    int MPI_ERROR;
    int _cancelled;
    unsigned long _ucount;
} MPI_Status;
#else
#include <stdint.h>
#define MPIWEAVE_HANDLE(tag, name) typedef int name
typedef long MPI_Offset;
typedef long MPI_Count;
typedef struct ADIOI_FileD *MPI_File;
typedef struct MPI_Status {
    int count_lo;
    int count_hi_and_cancelled;
    int MPI_SOURCE;
    int MPI_TAG;
    int MPI_ERROR;
} MPI_Status;
#endif

typedef long MPI_Aint;
typedef int MPI_Fint;
typedef MPI_Status MPI_F08_status;
typedef int MPIWEAVE_Range[3];

MPIWEAVE_HANDLE(ompi_communicator_t, MPI_Comm);
MPIWEAVE_HANDLE(ompi_datatype_t, MPI_Datatype);
MPIWEAVE_HANDLE(ompi_errhandler_t, MPI_Errhandler);
MPIWEAVE_HANDLE(ompi_group_t, MPI_Group);
MPIWEAVE_HANDLE(ompi_info_t, MPI_Info);
MPIWEAVE_HANDLE(ompi_instance_t, MPI_Session);
MPIWEAVE_HANDLE(ompi_message_t, MPI_Message);
MPIWEAVE_HANDLE(ompi_op_t, MPI_Op);
MPIWEAVE_HANDLE(ompi_request_t, MPI_Request);
MPIWEAVE_HANDLE(ompi_win_t, MPI_Win);

typedef struct mpiweave_t_enum *MPI_T_enum;
typedef struct mpiweave_t_cvar_handle *MPI_T_cvar_handle;
typedef struct mpiweave_t_pvar_handle *MPI_T_pvar_handle;
typedef struct mpiweave_t_pvar_session *MPI_T_pvar_session;
typedef struct mpiweave_t_event_registration *MPI_T_event_registration;
typedef struct mpiweave_t_event_instance *MPI_T_event_instance;
typedef unsigned MPI_T_cb_safety;
typedef unsigned MPI_T_source_order;

typedef void MPI_User_function(void *, void *, int *, MPI_Datatype *);
typedef void MPI_User_function_c(void *, void *, MPI_Count *, MPI_Datatype *);
typedef int MPI_Comm_copy_attr_function(MPI_Comm, int, void *, void *, void *, int *);
typedef int MPI_Comm_delete_attr_function(MPI_Comm, int, void *, void *);
typedef int MPI_Type_copy_attr_function(MPI_Datatype, int, void *, void *, void *, int *);
typedef int MPI_Type_delete_attr_function(MPI_Datatype, int, void *, void *);
typedef int MPI_Win_copy_attr_function(MPI_Win, int, void *, void *, void *, int *);
typedef int MPI_Win_delete_attr_function(MPI_Win, int, void *, void *);
typedef MPI_Comm_copy_attr_function MPI_Copy_function;
typedef MPI_Comm_delete_attr_function MPI_Delete_function;
typedef void MPI_Comm_errhandler_function(MPI_Comm *, int *, ...);
typedef void MPI_File_errhandler_function(MPI_File *, int *, ...);
typedef void MPI_Win_errhandler_function(MPI_Win *, int *, ...);
typedef void MPI_Session_errhandler_function(MPI_Session *, int *, ...);
typedef MPI_Comm_errhandler_function MPI_Handler_function;
typedef MPI_Comm_errhandler_function MPI_Comm_errhandler_fn;
typedef MPI_File_errhandler_function MPI_File_errhandler_fn;
typedef MPI_Win_errhandler_function MPI_Win_errhandler_fn;
typedef int MPI_Grequest_query_function(void *, MPI_Status *);
typedef int MPI_Grequest_free_function(void *);
typedef int MPI_Grequest_cancel_function(void *, int);
typedef int MPI_Datarep_extent_function(MPI_Datatype, MPI_Aint *, void *);
typedef int MPI_Datarep_conversion_function(void *, MPI_Datatype, int, void *, MPI_Offset, void *);
typedef int MPI_Datarep_conversion_function_c(void *, MPI_Datatype, MPI_Count, void *, MPI_Offset, void *);
typedef void MPI_T_event_cb_function(MPI_T_event_instance, MPI_T_event_registration, MPI_T_cb_safety, void *);
typedef void MPI_T_event_free_cb_function(MPI_T_event_registration, MPI_T_cb_safety, void *);
typedef void MPI_T_event_dropped_cb_function(MPI_Count, MPI_T_event_registration, int, MPI_T_cb_safety, void *);
