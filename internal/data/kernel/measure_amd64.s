//go:build !purego

#include "textflag.h"

// LARGEST reads CX groups of four vectors from SI, and stores the greatest absolute value of each lane at DI.
// MAX may lose a NaN, so Y5 marks the lanes that had one (comparison 3 is "unordered"). A mark has all its bits set,
// which is itself a NaN.
#define LARGEST(SHIFT, MAX, COMPARE) \
	VPCMPEQD Y7, Y7, Y7    \
	SHIFT $1, Y7, Y7       \
	VXORPS Y4, Y4, Y4      \
	VXORPS Y5, Y5, Y5      \
again:                     \
	VANDPS 0(SI), Y7, Y0   \
	VANDPS 32(SI), Y7, Y1  \
	VANDPS 64(SI), Y7, Y2  \
	VANDPS 96(SI), Y7, Y3  \
	COMPARE $3, Y0, Y1, Y6 \
	VORPS Y6, Y5, Y5       \
	COMPARE $3, Y2, Y3, Y6 \
	VORPS Y6, Y5, Y5       \
	MAX Y0, Y1, Y0         \
	MAX Y2, Y3, Y2         \
	MAX Y0, Y2, Y0         \
	MAX Y0, Y4, Y4         \
	ADDQ $128, SI          \
	DECQ CX                \
	JG   again             \
	VORPS Y5, Y4, Y4       \
	VMOVUPS Y4, (DI)       \
	VZEROUPPER             \
	RET

TEXT ·largestF32(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	LARGEST(VPSRLD, VMAXPS, VCMPPS)

TEXT ·largestF64(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	LARGEST(VPSRLQ, VMAXPD, VCMPPD)

#define SQUARE(LOAD, at, sum) \
	LOAD (at)(SI), Y0 \
	VMULPD Y0, Y0, Y0 \
	VADDPD Y0, sum, sum

// SQUARES reads CX groups of sixteen elements from SI, and adds their squares to the sixteen sums at DI.
// LOAD makes four float64 of the next bytes.
#define SQUARES(LOAD, bytes) \
	VMOVUPD 0(DI), Y4         \
	VMOVUPD 32(DI), Y5        \
	VMOVUPD 64(DI), Y6        \
	VMOVUPD 96(DI), Y7        \
again:                        \
	SQUARE(LOAD, 0*bytes, Y4) \
	SQUARE(LOAD, 1*bytes, Y5) \
	SQUARE(LOAD, 2*bytes, Y6) \
	SQUARE(LOAD, 3*bytes, Y7) \
	ADDQ $(4*bytes), SI       \
	DECQ CX                   \
	JG   again                \
	VMOVUPD Y4, 0(DI)         \
	VMOVUPD Y5, 32(DI)        \
	VMOVUPD Y6, 64(DI)        \
	VMOVUPD Y7, 96(DI)        \
	VZEROUPPER                \
	RET

TEXT ·squaresF32(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	SQUARES(VCVTPS2PD, 16)

TEXT ·squaresF64(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	SQUARES(VMOVUPD, 32)
