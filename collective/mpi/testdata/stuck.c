// A wrapper around a real MPI, whose MPI_Finalize never returns. Under MPICH's launcher it waits for an answer there, and
// ends the process if it gets one, as MPICH does.
#include <stdlib.h>
#include <unistd.h>

int MPI_Finalize(void) {
	char *launcher = getenv("PMI_FD");
	char answer;
	if (launcher != NULL) {
		(void)!read(atoi(launcher), &answer, 1);
		_exit(15);
	}
	for (;;) pause();
}
