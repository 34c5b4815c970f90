//go:build !purego

#include "textflag.h"

// YIELD takes no time on most cores, so the loop idles on an instruction barrier.
TEXT ·Pause(SB), NOSPLIT, $0-8
	MOVD n+0(FP), R0

again:
	ISB  $15
	SUBS $1, R0
	BGT  again
	RET

TEXT ·Prefetch(SB), NOSPLIT, $0-8
	MOVD p+0(FP), R0
	PRFM (R0), PSTL1KEEP
	PRFM 64(R0), PSTL1KEEP
	RET

TEXT ·PrefetchLines(SB), NOSPLIT, $0-32
	MOVD base+0(FP), R0
	MOVD indices_base+8(FP), R1
	MOVD indices_len+16(FP), R2

again:
	MOVWU.P 4(R1), R3
	ADD     R3<<6, R0, R3
	PRFM    (R3), PSTL1KEEP
	SUBS    $1, R2
	BGT     again
	RET

TEXT ·PrefetchRange(SB), NOSPLIT, $0-24
	MOVD data_base+0(FP), R0
	MOVD data_len+8(FP), R1

again:
	PRFM (R0), PSTL1KEEP
	ADD  $64, R0
	SUBS $64, R1
	BGT  again
	RET
