#include "textflag.h"

// route is a signal handler of C's convention. It leaves the arguments and the stack as they are, for the handler that it
// jumps to. Only a thread of Go's has a goroutine in its thread-local storage.
TEXT route<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVQ  (TLS), AX
	TESTQ AX, AX
	JZ    library
	MOVQ  ·goHandler(SB), AX
	JMP   AX

library:
	MOVQ ·libraryHandler(SB), AX
	JMP  AX

GLOBL ·routeDivisionFault(SB), RODATA, $8
DATA ·routeDivisionFault(SB)/8, $route<>(SB)
