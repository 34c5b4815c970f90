//go:build !purego

#include "go_asm.h"
#include "textflag.h"
#include "tile_amd64.h"

// A tile is 6 rows of 2 vectors, which is 16 columns. Its sums are in Y4 to Y15, a row of b is in Y0 and Y1, and an
// element of a is in Y2. In a tile at the right edge, Y3 masks the lanes of the last vector that are in the matrix.

#define ROW0(OP) OP(A0, Y4, Y5)
#define ROW1(OP) OP(A1, Y6, Y7)
#define ROW2(OP) OP(A2, Y8, Y9)
#define ROW3(OP) OP(A3, Y10, Y11)
#define ROW4(OP) OP(A4, Y12, Y13)
#define ROW5(OP) OP(A5, Y14, Y15)
#define ALPHA Y0
#define BETA Y1

#define CLEAR1(a, s0, s1) VXORPS s0, s0, s0
#define CLEAR2(a, s0, s1) CLEAR1(a, s0, s1); VXORPS s1, s1, s1

#define MULADD1(a, s0, s1) VBROADCASTSS a, Y2; VFMADD231PS Y0, Y2, s0
#define MULADD2(a, s0, s1) MULADD1(a, s0, s1); VFMADD231PS Y1, Y2, s1

#define SET_MASKED(at, sums) \
	VFMADD213PS BETA, ALPHA, sums \
	VMASKMOVPS  sums, Y3, at(DI)

#define UPDATE_MASKED(at, sums) \
	VMULPS      ALPHA, sums, sums \
	VMASKMOVPS  at(DI), Y3, Y2    \
	VFMADD231PS Y2, BETA, sums    \
	VMASKMOVPS  sums, Y3, at(DI)

#define LOAD_WHOLE VMOVUPS (DI), Y0; VMOVUPS 32(DI), Y1
#define SET_WHOLE(a, s0, s1) SET_VECTOR(0, s0); SET_VECTOR(32, s1)
#define UPDATE_WHOLE(a, s0, s1) UPDATE_VECTOR(0, s0); UPDATE_VECTOR(32, s1)

#define LOAD_EDGE1 VMASKMOVPS (DI), Y3, Y0
#define SET_EDGE1(a, s0, s1) SET_MASKED(0, s0)
#define UPDATE_EDGE1(a, s0, s1) UPDATE_MASKED(0, s0)

#define LOAD_EDGE2 VMOVUPS (DI), Y0; VMASKMOVPS 32(DI), Y3, Y1
#define SET_EDGE2(a, s0, s1) SET_VECTOR(0, s0); SET_MASKED(32, s1)
#define UPDATE_EDGE2(a, s0, s1) UPDATE_VECTOR(0, s0); UPDATE_MASKED(32, s1)

// The table is 8 lanes of ones and then 8 of zeros, so a vector that starts n lanes before its middle masks n lanes.
DATA masks<>+0(SB)/8, $-1
DATA masks<>+8(SB)/8, $-1
DATA masks<>+16(SB)/8, $-1
DATA masks<>+24(SB)/8, $-1
GLOBL masks<>(SB), RODATA|NOPTR, $64

TEXT ·multiplyAVX2(SB), NOSPLIT, $0-8
	MOVQ s+0(FP), AX
	START

again:
	CMPQ R13, $16
	JL   edge
	TILE(CLEAR2, LOAD_WHOLE, MULADD2, SET_WHOLE, UPDATE_WHOLE)
	NEXT_TILE(16)
	JNZ  again
	VZEROUPPER
	RET

edge:
	// The last vector has -R13 mod 8 lanes too many.
	MOVQ    R13, CX
	NEGQ    CX
	ANDQ    $7, CX
	LEAQ    masks<>(SB), SI
	VMOVUPS (SI)(CX*4), Y3
	CMPQ    R13, $8
	JG      wide
	JMP     edge1<>(SB)

wide:
	JMP edge2<>(SB)

// These finish a strip whose last tile has 1 or 2 vectors. They take over the registers, and return to Go.

TEXT edge1<>(SB), NOSPLIT, $0
	TILE(CLEAR1, LOAD_EDGE1, MULADD1, SET_EDGE1, UPDATE_EDGE1)
	VZEROUPPER
	RET

TEXT edge2<>(SB), NOSPLIT, $0
	TILE(CLEAR2, LOAD_EDGE2, MULADD2, SET_EDGE2, UPDATE_EDGE2)
	VZEROUPPER
	RET
