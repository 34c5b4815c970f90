// A library that has all the functions of MPI, and can only say what it is. The macros choose what that is.
#include <string.h>

#define FUNCTION(name) int MPI_##name(void) { return 1; }
FUNCTION(Init_thread) FUNCTION(Finalize) FUNCTION(Abort) FUNCTION(Error_string)
FUNCTION(Comm_rank) FUNCTION(Comm_size) FUNCTION(Comm_dup) FUNCTION(Comm_split) FUNCTION(Comm_free)
FUNCTION(Comm_set_errhandler) FUNCTION(Isend) FUNCTION(Irecv) FUNCTION(Test) FUNCTION(Cancel)
FUNCTION(Improbe) FUNCTION(Mrecv) FUNCTION(Get_count) FUNCTION(Barrier) FUNCTION(Allreduce) FUNCTION(Bcast)
FUNCTION(Allgather) FUNCTION(Allgatherv) FUNCTION(Alltoall) FUNCTION(Alltoallv)
FUNCTION(Reduce_scatter) FUNCTION(Reduce_scatter_block)

int MPI_Get_library_version(char *text, int *length) {
	strcpy(text, VERSION);
	*length = strlen(text);
	return 0;
}

#ifdef ABI_VERSION
int MPI_Abi_get_version(int *major, int *minor) {
	*major = ABI_VERSION;
	*minor = 0;
	return 0;
}
#endif

#ifdef EXTRA_SYMBOL
int EXTRA_SYMBOL;
#endif
