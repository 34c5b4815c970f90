// A wrapper around a real MPI, which takes every signal when it loads, starts and finalizes.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void handler(int number) { _exit(100); }

// Go sends itself SIGURG at any time, so that one is only ignored.
static void take_all(void) {
	struct sigaction action = {.sa_handler = handler};
	for (int number = 1; number <= SIGRTMAX; number++) {
		if (number != SIGURG) sigaction(number, &action, NULL);
	}
	signal(SIGURG, SIG_IGN);
}

__attribute__((constructor)) static void load(void) { take_all(); }

// This stands for a start that waits for other ranks: it goes on only when the program has its signal back.
int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
	struct sigaction current;
	take_all();
	do {
		usleep(100);
		sigaction(SIGRTMAX, NULL, &current);
	} while (current.sa_handler == handler);
	int (*real)(int *, char ***, int, int *) = dlsym(RTLD_NEXT, "MPI_Init_thread");
	return real(argc, argv, required, provided);
}

int MPI_Finalize(void) {
	int (*real)(void) = dlsym(RTLD_NEXT, "MPI_Finalize");
	int result = real();
	take_all();
	return result;
}
