//go:build !purego

#include "textflag.h"

// The table is the numbers of the 8 lanes, a byte each.
DATA lanes<>+0(SB)/8, $0x0706050403020100
GLOBL lanes<>(SB), RODATA|NOPTR, $8

#define WHOLE(at, sums) \
	VMOVUPS     at(SI), Y4 \
	VFMADD231PS at(DI), Y4, sums

// PARTIAL takes those lanes of a vector whose numbers, in Y7, are below the count of elements left, in CX.
#define PARTIAL(at, sums) \
	TESTQ        CX, CX         \
	JLE          reduce         \
	VMOVD        CX, X6         \
	VPBROADCASTD X6, Y6         \
	VPCMPGTD     Y7, Y6, Y6     \
	VMASKMOVPS   at(SI), Y6, Y4 \
	VMASKMOVPS   at(DI), Y6, Y5 \
	VFMADD231PS  Y5, Y4, sums   \
	SUBQ         $8, CX

// The 32 partial sums are in Y0 to Y3.
TEXT ·dot(SB), NOSPLIT, $0-28
	MOVQ      x+0(FP), SI
	MOVQ      y+8(FP), DI
	MOVQ      n+16(FP), CX
	VXORPS    Y0, Y0, Y0
	VXORPS    Y1, Y1, Y1
	VXORPS    Y2, Y2, Y2
	VXORPS    Y3, Y3, Y3
	VPMOVZXBD lanes<>(SB), Y7
	CMPQ      CX, $32
	JL        rest

again:
	WHOLE(0, Y0)
	WHOLE(32, Y1)
	WHOLE(64, Y2)
	WHOLE(96, Y3)
	ADDQ $128, SI
	ADDQ $128, DI
	SUBQ $32, CX
	CMPQ CX, $32
	JGE  again

rest:
	PARTIAL(0, Y0)
	PARTIAL(32, Y1)
	PARTIAL(64, Y2)
	PARTIAL(96, Y3)

reduce:
	VADDPS       Y2, Y0, Y0
	VADDPS       Y3, Y1, Y1
	VADDPS       Y1, Y0, Y0
	VEXTRACTF128 $1, Y0, X1
	VADDPS       X1, X0, X0
	VMOVHLPS     X0, X0, X1
	VADDPS       X1, X0, X0
	VMOVSHDUP    X0, X1
	VADDSS       X1, X0, X0
	VZEROUPPER
	MOVSS        X0, ret+24(FP)
	RET
