// Package kernel has the element-wise arithmetic of collectives, stores and optimizers.
//
// Each vector routine in assembly has a portable twin that gives the same bits, so ranks on different processors stay
// alike. For that, no multiply is ever fused with an add: the assembly has no such instruction, and the twins round
// each product with a conversion, without which Go would fuse it on arm64.
//
// The assembly is chosen at run time, on amd64 with AVX2, unless the build has the purego tag.
package kernel
