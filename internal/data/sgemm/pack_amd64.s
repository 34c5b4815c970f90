//go:build !purego

#include "textflag.h"

// Packing is bound by memory rather than by the width of a vector, so AVX2 serves both kernels.

// COPY_PANELS is the body of a routine that deals each row of the source out to the panels, so that it reads memory in
// order. COPY moves one panel's share of a row, which has size bytes, from SI to DI.
#define COPY_PANELS(COPY, size) \
row:               \
	MOVQ BX, SI    \
	MOVQ DX, DI    \
	MOVQ R10, CX   \
panel:             \
	COPY           \
	ADDQ $size, SI \
	ADDQ R8, DI    \
	DECQ CX        \
	JNZ  panel     \
	ADDQ R9, BX    \
	ADDQ $size, DX \
	DECQ R11       \
	JNZ  row       \
	VZEROUPPER     \
	RET

#define COPY_LINE(at) \
	VMOVUPS at(SI), Y0      \
	VMOVUPS (at+32)(SI), Y1 \
	VMOVUPS Y0, at(DI)      \
	VMOVUPS Y1, (at+32)(DI)

#define COPY6 \
	VMOVUPS (SI), X0   \
	MOVQ    16(SI), AX \
	VMOVUPS X0, (DI)   \
	MOVQ    AX, 16(DI)

#define COPY16 COPY_LINE(0)
#define COPY64 COPY_LINE(0); COPY_LINE(64); COPY_LINE(128); COPY_LINE(192)

TEXT ·copyPanels6(SB), NOSPLIT, $0-48
	MOVQ dst+0(FP), DX
	MOVQ panelStep+8(FP), R8
	MOVQ src+16(FP), BX
	MOVQ srcStep+24(FP), R9
	MOVQ panels+32(FP), R10
	MOVQ depth+40(FP), R11
	COPY_PANELS(COPY6, 24)

TEXT ·copyPanels16(SB), NOSPLIT, $0-48
	MOVQ dst+0(FP), DX
	MOVQ panelStep+8(FP), R8
	MOVQ src+16(FP), BX
	MOVQ srcStep+24(FP), R9
	MOVQ panels+32(FP), R10
	MOVQ depth+40(FP), R11
	COPY_PANELS(COPY16, 64)

TEXT ·copyPanels64(SB), NOSPLIT, $0-48
	MOVQ dst+0(FP), DX
	MOVQ panelStep+8(FP), R8
	MOVQ src+16(FP), BX
	MOVQ srcStep+24(FP), R9
	MOVQ panels+32(FP), R10
	MOVQ depth+40(FP), R11
	COPY_PANELS(COPY64, 256)

// ROW_OFFSET sets next to the offset of the row after previous, but to no more than that of the last row, in CX.
#define ROW_OFFSET(previous, next) \
	LEAQ    (previous)(AX*1), next \
	CMPQ    next, CX               \
	CMOVQGT CX, next

// The offsets of rows 1 to 7 of the source are in R8 to R14.
TEXT ·transpose(SB), NOSPLIT, $0-48
	MOVQ  dst+0(FP), DI
	MOVQ  dstStep+8(FP), DX
	MOVQ  src+16(FP), SI
	MOVQ  srcStep+24(FP), AX
	MOVQ  rows+32(FP), CX
	DECQ  CX
	IMULQ AX, CX
	XORL  BX, BX
	ROW_OFFSET(BX, R8)
	ROW_OFFSET(R8, R9)
	ROW_OFFSET(R9, R10)
	ROW_OFFSET(R10, R11)
	ROW_OFFSET(R11, R12)
	ROW_OFFSET(R12, R13)
	ROW_OFFSET(R13, R14)
	LEAQ  (DX)(DX*2), BX
	MOVQ  depth+40(FP), CX
	CMPQ  CX, $4
	JL    single

four:
	// Rows 0 to 3 go to the low halves and rows 4 to 7 to the high halves. Each half is then a transpose of 4 by 4,
	// and no shuffle has to cross between them.
	VMOVUPS     (SI), X0
	VMOVUPS     (SI)(R8*1), X1
	VMOVUPS     (SI)(R9*1), X2
	VMOVUPS     (SI)(R10*1), X3
	VINSERTF128 $1, (SI)(R11*1), Y0, Y0
	VINSERTF128 $1, (SI)(R12*1), Y1, Y1
	VINSERTF128 $1, (SI)(R13*1), Y2, Y2
	VINSERTF128 $1, (SI)(R14*1), Y3, Y3
	VUNPCKLPS   Y1, Y0, Y4
	VUNPCKHPS   Y1, Y0, Y5
	VUNPCKLPS   Y3, Y2, Y6
	VUNPCKHPS   Y3, Y2, Y7
	VUNPCKLPD   Y6, Y4, Y0
	VUNPCKHPD   Y6, Y4, Y1
	VUNPCKLPD   Y7, Y5, Y2
	VUNPCKHPD   Y7, Y5, Y3
	VMOVUPS     Y0, (DI)
	VMOVUPS     Y1, (DI)(DX*1)
	VMOVUPS     Y2, (DI)(DX*2)
	VMOVUPS     Y3, (DI)(BX*1)
	ADDQ        $16, SI
	LEAQ        (DI)(DX*4), DI
	SUBQ        $4, CX
	CMPQ        CX, $4
	JGE         four
	JMP         rest

single:
	VMOVSS      (SI), X0
	VINSERTPS   $0x10, (SI)(R8*1), X0, X0
	VINSERTPS   $0x20, (SI)(R9*1), X0, X0
	VINSERTPS   $0x30, (SI)(R10*1), X0, X0
	VMOVSS      (SI)(R11*1), X1
	VINSERTPS   $0x10, (SI)(R12*1), X1, X1
	VINSERTPS   $0x20, (SI)(R13*1), X1, X1
	VINSERTPS   $0x30, (SI)(R14*1), X1, X1
	VINSERTF128 $1, X1, Y0, Y0
	VMOVUPS     Y0, (DI)
	ADDQ        $4, SI
	ADDQ        DX, DI
	DECQ        CX

rest:
	TESTQ CX, CX
	JNZ   single
	VZEROUPPER
	RET
