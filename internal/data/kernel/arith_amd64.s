//go:build !purego

#include "textflag.h"

// PAIRWISE is the body of a routine that combines vectors from SI and DX into DI, CX times.
// STEP(offset) handles one vector.
#define PAIRWISE(STEP) \
	CMPQ CX, $4    \
	JL   single    \
four:              \
	STEP(0)        \
	STEP(32)       \
	STEP(64)       \
	STEP(96)       \
	ADDQ $128, DI  \
	ADDQ $128, SI  \
	ADDQ $128, DX  \
	SUBQ $4, CX    \
	CMPQ CX, $4    \
	JGE  four      \
	JMP  rest      \
single:            \
	STEP(0)        \
	ADDQ $32, DI   \
	ADDQ $32, SI   \
	ADDQ $32, DX   \
	DECQ CX        \
rest:              \
	TESTQ CX, CX   \
	JG   single    \
	VZEROUPPER     \
	RET

#define PLAIN(OP, at) \
	VMOVUPS at(SI), Y0 \
	OP      at(DX), Y0, Y0 \
	VMOVUPS Y0, at(DI)

// The processor's minimum returns its second operand if either is a NaN or both are zeros. Taking it both ways round
// and joining the bits keeps a NaN, and prefers -0 to +0, as Go's min does.
#define LEAST(OP, at) \
	VMOVUPS at(SI), Y0 \
	VMOVUPS at(DX), Y1 \
	OP      Y0, Y1, Y2 \
	OP      Y1, Y0, Y0 \
	VORPS   Y2, Y0, Y0 \
	VMOVUPS Y0, at(DI)

// The maximum is the minimum with the signs, which are in Y3, flipped.
#define GREATEST(OP, at) \
	VXORPS  at(SI), Y3, Y0 \
	VXORPS  at(DX), Y3, Y1 \
	OP      Y0, Y1, Y2 \
	OP      Y1, Y0, Y0 \
	VORPS   Y2, Y0, Y0 \
	VXORPS  Y3, Y0, Y0 \
	VMOVUPS Y0, at(DI)

// The scalar is in Y3.
#define BY(OP, at) \
	VMOVUPS at(SI), Y0 \
	OP      Y3, Y0, Y0 \
	VMOVUPS Y0, at(DI)

#define ADD_F32(at) PLAIN(VADDPS, at)
#define MUL_F32(at) PLAIN(VMULPS, at)
#define MIN_F32(at) LEAST(VMINPS, at)
#define MAX_F32(at) GREATEST(VMINPS, at)
#define SCALE_F32(at) BY(VMULPS, at)
#define DIVIDE_F32(at) BY(VDIVPS, at)
#define ADD_F64(at) PLAIN(VADDPD, at)
#define MUL_F64(at) PLAIN(VMULPD, at)
#define MIN_F64(at) LEAST(VMINPD, at)
#define MAX_F64(at) GREATEST(VMINPD, at)
#define SCALE_F64(at) BY(VMULPD, at)
#define DIVIDE_F64(at) BY(VDIVPD, at)

TEXT ·addF32(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ a+8(FP), SI
	MOVQ b+16(FP), DX
	MOVQ n+24(FP), CX
	PAIRWISE(ADD_F32)

TEXT ·mulF32(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ a+8(FP), SI
	MOVQ b+16(FP), DX
	MOVQ n+24(FP), CX
	PAIRWISE(MUL_F32)

TEXT ·minF32(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ a+8(FP), SI
	MOVQ b+16(FP), DX
	MOVQ n+24(FP), CX
	PAIRWISE(MIN_F32)

TEXT ·maxF32(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ a+8(FP), SI
	MOVQ b+16(FP), DX
	MOVQ n+24(FP), CX
	VPCMPEQD Y3, Y3, Y3
	VPSLLD $31, Y3, Y3
	PAIRWISE(MAX_F32)

TEXT ·scaleF32(SB), NOSPLIT, $0-28
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	VBROADCASTSS by+24(FP), Y3
	PAIRWISE(SCALE_F32)

TEXT ·divideF32(SB), NOSPLIT, $0-28
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	VBROADCASTSS by+24(FP), Y3
	PAIRWISE(DIVIDE_F32)

TEXT ·addF64(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ a+8(FP), SI
	MOVQ b+16(FP), DX
	MOVQ n+24(FP), CX
	PAIRWISE(ADD_F64)

TEXT ·mulF64(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ a+8(FP), SI
	MOVQ b+16(FP), DX
	MOVQ n+24(FP), CX
	PAIRWISE(MUL_F64)

TEXT ·minF64(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ a+8(FP), SI
	MOVQ b+16(FP), DX
	MOVQ n+24(FP), CX
	PAIRWISE(MIN_F64)

TEXT ·maxF64(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ a+8(FP), SI
	MOVQ b+16(FP), DX
	MOVQ n+24(FP), CX
	VPCMPEQD Y3, Y3, Y3
	VPSLLQ $63, Y3, Y3
	PAIRWISE(MAX_F64)

TEXT ·scaleF64(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	VBROADCASTSD by+24(FP), Y3
	PAIRWISE(SCALE_F64)

TEXT ·divideF64(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	VBROADCASTSD by+24(FP), Y3
	PAIRWISE(DIVIDE_F64)
