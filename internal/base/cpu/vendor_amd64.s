//go:build !purego

#include "textflag.h"

// x/sys/cpu does not report the vendor, whose name starts in EBX of CPUID leaf 0.
TEXT ·vendorPrefix(SB), NOSPLIT, $0-4
	XORL AX, AX
	CPUID
	MOVL BX, ret+0(FP)
	RET
