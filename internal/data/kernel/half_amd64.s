//go:build !purego

#include "textflag.h"

TEXT ·widenF16(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

again:
	VCVTPH2PS (SI), Y0
	VMOVUPS Y0, (DI)
	ADDQ $32, DI
	ADDQ $16, SI
	DECQ CX
	JG   again
	VZEROUPPER
	RET

TEXT ·narrowF16(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

again:
	VMOVUPS (SI), Y0
	VCVTPS2PH $0, Y0, (DI) // to nearest, ties to even
	ADDQ $16, DI
	ADDQ $32, SI
	DECQ CX
	JG   again
	VZEROUPPER
	RET

TEXT ·widenBF16(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

again:
	VPMOVZXWD (SI), Y0
	VPSLLD $16, Y0, Y0
	VMOVUPS Y0, (DI)
	ADDQ $32, DI
	ADDQ $16, SI
	DECQ CX
	JG   again
	VZEROUPPER
	RET

TEXT ·narrowBF16(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	VPCMPEQD Y4, Y4, Y4
	VPSRLD $17, Y4, Y5 // 0x7fff
	VPSRLD $31, Y4, Y4 // 1
	VPSLLD $6, Y4, Y6  // the bit of a quiet NaN

again:
	VMOVUPS (SI), Y0
	VPSRLD $16, Y0, Y1
	VPAND Y4, Y1, Y2
	VPADDD Y5, Y2, Y2
	VPADDD Y0, Y2, Y2
	VPSRLD $16, Y2, Y2    // rounded
	VPOR Y6, Y1, Y1       // as a NaN
	VCMPPS $3, Y0, Y0, Y0 // unordered
	VBLENDVPS Y0, Y1, Y2, Y2
	VEXTRACTI128 $1, Y2, X1
	VPACKUSDW X1, X2, X2
	VMOVDQU X2, (DI)
	ADDQ $16, DI
	ADDQ $32, SI
	DECQ CX
	JG   again
	VZEROUPPER
	RET

// x/sys/cpu does not report F16C, which is bit 29 of ECX in CPUID leaf 1.
TEXT ·hasF16C(SB), NOSPLIT, $0-1
	MOVL $1, AX
	XORL CX, CX
	CPUID
	BTL  $29, CX
	SETCS ret+0(FP)
	RET
