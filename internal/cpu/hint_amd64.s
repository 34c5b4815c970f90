//go:build !purego

#include "textflag.h"

TEXT ·Pause(SB), NOSPLIT, $0-8
	MOVQ n+0(FP), AX

again:
	PAUSE
	DECQ AX
	JG   again
	RET

// The assembler has no PREFETCHW. Processors that lack the instruction treat it as a no-op.
#define PREFETCHW_AX BYTE $0x0f; BYTE $0x0d; BYTE $0x08

TEXT ·Prefetch(SB), NOSPLIT, $0-8
	MOVQ p+0(FP), AX
	PREFETCHW_AX
	ADDQ $64, AX
	PREFETCHW_AX
	RET
