//go:build !purego

#include "textflag.h"

// Each routine is written once, in terms of MUL, ADD and the like, which are defined for float32 and then for float64.
// AX points at the coefficients, DI at the weights, SI at the gradient, and R8 and R9 at the moments. BX is the offset
// of the current vector, and CX counts the vectors that are left.

#define RATE     Y4
#define RESCALE  Y5
#define HIGH     Y6
#define LOW      Y7
#define DECAY    Y8
#define SMALLEST Y9
#define BETA1    Y10
#define REST1    Y11
#define BETA2    Y12
#define REST2    Y13
#define EPSILON  Y14
#define KEEP     Y15
#define NO_SIGN  Y3

#define BEGIN \
	SPREAD (0*SIZE)(AX), RATE     \
	SPREAD (1*SIZE)(AX), RESCALE  \
	SPREAD (2*SIZE)(AX), HIGH     \
	SPREAD (3*SIZE)(AX), LOW      \
	SPREAD (4*SIZE)(AX), DECAY    \
	SPREAD (5*SIZE)(AX), SMALLEST \
	SPREAD (6*SIZE)(AX), BETA1    \
	SPREAD (7*SIZE)(AX), REST1    \
	SPREAD (8*SIZE)(AX), BETA2    \
	SPREAD (9*SIZE)(AX), REST2    \
	SPREAD (10*SIZE)(AX), EPSILON \
	SPREAD (11*SIZE)(AX), KEEP    \
	VPCMPEQD NO_SIGN, NO_SIGN, NO_SIGN \
	SHIFT $1, NO_SIGN, NO_SIGN    \
	XORQ BX, BX                   \
again:

#define END \
	ADDQ $32, BX \
	DECQ CX      \
	JG   again   \
	VZEROUPPER   \
	RET

// ADJUST leaves g in Y0. If either is a NaN, MIN and MAX give the operand that is written first, so a NaN stays.
#define ADJUST \
	MUL (SI)(BX*1), RESCALE, Y0 \
	MIN Y0, HIGH, Y0            \
	MAX Y0, LOW, Y0             \
	MUL (DI)(BX*1), DECAY, Y1   \
	ADD Y1, Y0, Y0

// FLUSH rounds subnormal numbers to zero, and spoils Y2. Comparison 5 is "not less than".
#define FLUSH(x) \
	VANDPS  NO_SIGN, x, Y2       \
	COMPARE $5, SMALLEST, Y2, Y2 \
	VANDPS  Y2, x, x

#define PLAIN \
	BEGIN                  \
	ADJUST                 \
	MUL RATE, Y0, Y0       \
	VMOVUPS (DI)(BX*1), Y1 \
	SUB Y0, Y1, Y1         \
	VMOVUPS Y1, (DI)(BX*1) \
	END

#define MOMENTUM \
	BEGIN                     \
	ADJUST                    \
	MUL RATE, Y0, Y0          \
	MUL (R8)(BX*1), BETA1, Y1 \
	SUB Y0, Y1, Y1            \
	FLUSH(Y1)                 \
	VMOVUPS Y1, (R8)(BX*1)    \
	ADD (DI)(BX*1), Y1, Y1    \
	VMOVUPS Y1, (DI)(BX*1)    \
	END

#define ADAM \
	BEGIN                     \
	ADJUST                    \
	MUL (R8)(BX*1), BETA1, Y1 \
	MUL Y0, REST1, Y2         \
	ADD Y2, Y1, Y1            \
	FLUSH(Y1)                 \
	VMOVUPS Y1, (R8)(BX*1)    \
	MUL Y0, REST2, Y2         \
	MUL Y0, Y2, Y0            \
	MUL (R9)(BX*1), BETA2, Y2 \
	ADD Y0, Y2, Y0            \
	FLUSH(Y0)                 \
	VMOVUPS Y0, (R9)(BX*1)    \
	SQRT Y0, Y0               \
	ADD EPSILON, Y0, Y0       \
	MUL RATE, Y1, Y1          \
	DIV Y0, Y1, Y1            \
	MUL (DI)(BX*1), KEEP, Y0  \
	SUB Y1, Y0, Y0            \
	VMOVUPS Y0, (DI)(BX*1)    \
	END

#define ARGUMENTS \
	MOVQ w+0(FP), DI    \
	MOVQ grad+8(FP), SI \
	MOVQ m+16(FP), R8   \
	MOVQ v+24(FP), R9   \
	MOVQ n+32(FP), CX   \
	LEAQ c+40(FP), AX

#define SIZE    4
#define SPREAD  VBROADCASTSS
#define SHIFT   VPSRLD
#define ADD     VADDPS
#define SUB     VSUBPS
#define MUL     VMULPS
#define DIV     VDIVPS
#define SQRT    VSQRTPS
#define MIN     VMINPS
#define MAX     VMAXPS
#define COMPARE VCMPPS

TEXT ·plainF32(SB), NOSPLIT, $0-88
	ARGUMENTS
	PLAIN

TEXT ·momentumF32(SB), NOSPLIT, $0-88
	ARGUMENTS
	MOMENTUM

TEXT ·adamF32(SB), NOSPLIT, $0-88
	ARGUMENTS
	ADAM

#undef SIZE
#undef SPREAD
#undef SHIFT
#undef ADD
#undef SUB
#undef MUL
#undef DIV
#undef SQRT
#undef MIN
#undef MAX
#undef COMPARE

#define SIZE    8
#define SPREAD  VBROADCASTSD
#define SHIFT   VPSRLQ
#define ADD     VADDPD
#define SUB     VSUBPD
#define MUL     VMULPD
#define DIV     VDIVPD
#define SQRT    VSQRTPD
#define MIN     VMINPD
#define MAX     VMAXPD
#define COMPARE VCMPPD

TEXT ·plainF64(SB), NOSPLIT, $0-136
	ARGUMENTS
	PLAIN

TEXT ·momentumF64(SB), NOSPLIT, $0-136
	ARGUMENTS
	MOMENTUM

TEXT ·adamF64(SB), NOSPLIT, $0-136
	ARGUMENTS
	ADAM
