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

TEXT ·PrefetchLines(SB), NOSPLIT, $0-32
	MOVQ base+0(FP), BX
	MOVQ indices_base+8(FP), SI
	MOVQ indices_len+16(FP), CX

again:
	MOVL (SI), AX
	SHLQ $6, AX
	ADDQ BX, AX
	PREFETCHW_AX
	ADDQ $4, SI
	DECQ CX
	JG   again
	RET

TEXT ·PrefetchRange(SB), NOSPLIT, $0-24
	MOVQ data_base+0(FP), AX
	MOVQ data_len+8(FP), CX

again:
	PREFETCHW_AX
	ADDQ $64, AX
	SUBQ $64, CX
	JG   again
	RET
