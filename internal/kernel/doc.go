// Package kernel has the element-wise arithmetic of collectives and stores.
//
// Each vector routine in assembly has a portable twin that gives the same values. The assembly is chosen at run time,
// on amd64 with AVX2, unless the build has the purego tag.
package kernel
