//go:build !purego

#include "go_asm.h"
#include "textflag.h"
#include "tile_amd64.h"

// A tile is 6 rows of 4 vectors, which is 64 columns. Its sums are in Z8 to Z31, a row of b is in Z0 to Z3, and an
// element of a is in Z4. In a tile at the right edge, K1 masks the lanes of the last vector that are in the matrix.
// Only instructions of AVX-512F are used.

#define ROW0(OP) OP(A0, Z8, Z9, Z10, Z11)
#define ROW1(OP) OP(A1, Z12, Z13, Z14, Z15)
#define ROW2(OP) OP(A2, Z16, Z17, Z18, Z19)
#define ROW3(OP) OP(A3, Z20, Z21, Z22, Z23)
#define ROW4(OP) OP(A4, Z24, Z25, Z26, Z27)
#define ROW5(OP) OP(A5, Z28, Z29, Z30, Z31)
#define ALPHA Z0
#define BETA Z1

#define CLEAR1(a, s0, s1, s2, s3) VPXORD s0, s0, s0
#define CLEAR2(a, s0, s1, s2, s3) CLEAR1(a, s0, s1, s2, s3); VPXORD s1, s1, s1
#define CLEAR3(a, s0, s1, s2, s3) CLEAR2(a, s0, s1, s2, s3); VPXORD s2, s2, s2
#define CLEAR4(a, s0, s1, s2, s3) CLEAR3(a, s0, s1, s2, s3); VPXORD s3, s3, s3

#define MULADD1(a, s0, s1, s2, s3) VBROADCASTSS a, Z4; VFMADD231PS Z0, Z4, s0
#define MULADD2(a, s0, s1, s2, s3) MULADD1(a, s0, s1, s2, s3); VFMADD231PS Z1, Z4, s1
#define MULADD3(a, s0, s1, s2, s3) MULADD2(a, s0, s1, s2, s3); VFMADD231PS Z2, Z4, s2
#define MULADD4(a, s0, s1, s2, s3) MULADD3(a, s0, s1, s2, s3); VFMADD231PS Z3, Z4, s3

// These handle the first 1, 2 or 3 vectors of a row, which need no mask.
#define LOAD1 VMOVUPS (DI), Z0
#define LOAD2 LOAD1; VMOVUPS 64(DI), Z1
#define LOAD3 LOAD2; VMOVUPS 128(DI), Z2
#define FIRST1(OP, s0) OP(0, s0)
#define FIRST2(OP, s0, s1) OP(0, s0); OP(64, s1)
#define FIRST3(OP, s0, s1, s2) OP(0, s0); OP(64, s1); OP(128, s2)

#define SET_MASKED(at, sums) \
	VFMADD213PS BETA, ALPHA, sums \
	VMOVUPS     sums, K1, at(DI)

#define UPDATE_MASKED(at, sums) \
	VMULPS      ALPHA, sums, sums \
	VMOVUPS.Z   at(DI), K1, Z4    \
	VFMADD231PS Z4, BETA, sums    \
	VMOVUPS     sums, K1, at(DI)

// A whole tile does without the mask, because on Intel's cores a masked load takes a turn on a port that multiplies.
#define LOAD_WHOLE LOAD3; VMOVUPS 192(DI), Z3
#define SET_WHOLE(a, s0, s1, s2, s3) FIRST3(SET_VECTOR, s0, s1, s2); SET_VECTOR(192, s3)
#define UPDATE_WHOLE(a, s0, s1, s2, s3) FIRST3(UPDATE_VECTOR, s0, s1, s2); UPDATE_VECTOR(192, s3)

#define LOAD_EDGE1 VMOVUPS.Z (DI), K1, Z0
#define SET_EDGE1(a, s0, s1, s2, s3) SET_MASKED(0, s0)
#define UPDATE_EDGE1(a, s0, s1, s2, s3) UPDATE_MASKED(0, s0)

#define LOAD_EDGE2 LOAD1; VMOVUPS.Z 64(DI), K1, Z1
#define SET_EDGE2(a, s0, s1, s2, s3) FIRST1(SET_VECTOR, s0); SET_MASKED(64, s1)
#define UPDATE_EDGE2(a, s0, s1, s2, s3) FIRST1(UPDATE_VECTOR, s0); UPDATE_MASKED(64, s1)

#define LOAD_EDGE3 LOAD2; VMOVUPS.Z 128(DI), K1, Z2
#define SET_EDGE3(a, s0, s1, s2, s3) FIRST2(SET_VECTOR, s0, s1); SET_MASKED(128, s2)
#define UPDATE_EDGE3(a, s0, s1, s2, s3) FIRST2(UPDATE_VECTOR, s0, s1); UPDATE_MASKED(128, s2)

#define LOAD_EDGE4 LOAD3; VMOVUPS.Z 192(DI), K1, Z3
#define SET_EDGE4(a, s0, s1, s2, s3) FIRST3(SET_VECTOR, s0, s1, s2); SET_MASKED(192, s3)
#define UPDATE_EDGE4(a, s0, s1, s2, s3) FIRST3(UPDATE_VECTOR, s0, s1, s2); UPDATE_MASKED(192, s3)

TEXT ·multiplyAVX512(SB), NOSPLIT, $0-8
	MOVQ s+0(FP), AX
	START

again:
	CMPQ R13, $64
	JL   edge
	TILE(CLEAR4, LOAD_WHOLE, MULADD4, SET_WHOLE, UPDATE_WHOLE)
	NEXT_TILE(64)
	JNZ  again
	VZEROUPPER
	RET

edge:
	// The last vector has -R13 mod 16 lanes too many.
	MOVQ  R13, CX
	NEGQ  CX
	ANDQ  $15, CX
	MOVL  $0xffff, SI
	SHRL  CX, SI
	KMOVW SI, K1
	CMPQ  R13, $16
	JG    over16
	JMP   edge1<>(SB)

over16:
	CMPQ R13, $32
	JG   over32
	JMP  edge2<>(SB)

over32:
	CMPQ R13, $48
	JG   over48
	JMP  edge3<>(SB)

over48:
	JMP edge4<>(SB)

// These finish a strip whose last tile has 1 to 4 vectors. They take over the registers, and return to Go.

TEXT edge1<>(SB), NOSPLIT, $0
	TILE(CLEAR1, LOAD_EDGE1, MULADD1, SET_EDGE1, UPDATE_EDGE1)
	VZEROUPPER
	RET

TEXT edge2<>(SB), NOSPLIT, $0
	TILE(CLEAR2, LOAD_EDGE2, MULADD2, SET_EDGE2, UPDATE_EDGE2)
	VZEROUPPER
	RET

TEXT edge3<>(SB), NOSPLIT, $0
	TILE(CLEAR3, LOAD_EDGE3, MULADD3, SET_EDGE3, UPDATE_EDGE3)
	VZEROUPPER
	RET

TEXT edge4<>(SB), NOSPLIT, $0
	TILE(CLEAR4, LOAD_EDGE4, MULADD4, SET_EDGE4, UPDATE_EDGE4)
	VZEROUPPER
	RET
