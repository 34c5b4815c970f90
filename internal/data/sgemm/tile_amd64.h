// This file is the part of a kernel that does not depend on the instruction set. With one text for both, they cannot
// differ in the order of their sums.
//
// The including file defines ROW0(OP) to ROW5(OP), each of which calls OP with the address of that row's element of a
// and with the registers of that row's sums. It also defines ALPHA and BETA, two registers that are free between tiles.
//
//	AX           the strip
//	BX, DX       the tile's start in b and in c
//	R13          the columns that are left
//	SI, DI       the place reached in a and in b
//	R8, R9, R10  1, 3 and 5 times a's step between rows
//	R11, R12     the steps along the depth of a and of b
//	CX           a count

#define A0 (SI)
#define A1 (SI)(R8*1)
#define A2 (SI)(R8*2)
#define A3 (SI)(R9*1)
#define A4 (SI)(R8*4)
#define A5 (SI)(R10*1)

// START fills the registers from the strip in AX.
#define START \
	MOVQ strip_b(AX), BX           \
	MOVQ strip_c(AX), DX           \
	MOVQ strip_columns(AX), R13    \
	MOVQ strip_aRowStep(AX), R8    \
	LEAQ (R8)(R8*2), R9            \
	LEAQ (R8)(R8*4), R10           \
	MOVQ strip_aDepthStep(AX), R11 \
	MOVQ strip_bDepthStep(AX), R12

#define ROWS1(OP) ROW0(OP)
#define ROWS2(OP) ROWS1(OP); ROW1(OP)
#define ROWS3(OP) ROWS2(OP); ROW2(OP)
#define ROWS4(OP) ROWS3(OP); ROW3(OP)
#define ROWS5(OP) ROWS4(OP); ROW4(OP)
#define ROWS6(OP) ROWS5(OP); ROW5(OP)

// SUM is the inner loop for a tile of one height.
#define SUM(label, ROWS, LOAD, MULADD) \
	PCALIGN $32   \
label:            \
	LOAD          \
	ROWS(MULADD)  \
	ADDQ R11, SI  \
	ADDQ R12, DI  \
	DECQ CX       \
	JNZ  label    \
	JMP  summed

#define NEXT_ROW \
	DECQ CX     \
	JZ   stored \
	ADDQ strip_cRowStep(AX), DI

// STORE applies OP to each of the CX rows of c, with the row's address in DI.
#define STORE(OP) \
	ROW0(OP); NEXT_ROW \
	ROW1(OP); NEXT_ROW \
	ROW2(OP); NEXT_ROW \
	ROW3(OP); NEXT_ROW \
	ROW4(OP); NEXT_ROW \
	ROW5(OP)

// TILE computes one tile. It has labels, so a function can use it only once.
//
// CLEAR zeroes the sums of a row. LOAD reads a row of b from DI, and MULADD adds its product with an element of a to
// the sums of a row. SET writes a row of c without reading it, and UPDATE adds to beta times what the row held.
// Doubling the bits of beta drops its sign, so that both zeros choose SET.
#define TILE(CLEAR, LOAD, MULADD, SET, UPDATE) \
	ROWS6(CLEAR)                        \
	MOVQ strip_a(AX), SI                \
	MOVQ BX, DI                         \
	MOVQ strip_depth(AX), CX            \
	MOVQ strip_rows(AX), R14            \
	CMPQ R14, $5                        \
	JG   six                            \
	JE   five                           \
	CMPQ R14, $3                        \
	JG   four                           \
	JE   three                          \
	CMPQ R14, $1                        \
	JG   two                            \
	JMP  one                            \
	SUM(one, ROWS1, LOAD, MULADD)       \
	SUM(two, ROWS2, LOAD, MULADD)       \
	SUM(three, ROWS3, LOAD, MULADD)     \
	SUM(four, ROWS4, LOAD, MULADD)      \
	SUM(five, ROWS5, LOAD, MULADD)      \
	SUM(six, ROWS6, LOAD, MULADD)       \
summed:                                 \
	VBROADCASTSS strip_alpha(AX), ALPHA \
	VBROADCASTSS strip_beta(AX), BETA   \
	MOVQ DX, DI                         \
	MOVQ R14, CX                        \
	MOVL strip_beta(AX), SI             \
	ADDL SI, SI                         \
	JNZ  update                         \
	STORE(SET)                          \
	JMP  stored                         \
update:                                 \
	STORE(UPDATE)                       \
stored:

// NEXT_TILE moves on from a whole tile.
#define NEXT_TILE(width) \
	ADDQ strip_bTileStep(AX), BX \
	ADDQ $(4*width), DX          \
	SUBQ $width, R13

// SET_VECTOR stores alpha times the sums. Adding beta, which is zero here, keeps a negative alpha from turning a sum
// of 0 into -0.
#define SET_VECTOR(at, sums) \
	VFMADD213PS BETA, ALPHA, sums \
	VMOVUPS     sums, at(DI)

#define UPDATE_VECTOR(at, sums) \
	VMULPS      ALPHA, sums, sums  \
	VFMADD231PS at(DI), BETA, sums \
	VMOVUPS     sums, at(DI)
