//go:build !purego

package sgemm

import "golang.org/x/sys/cpu"

const (
	floatBytes = 4

	// tileRows is the height of a tile in both kernels, so that they can share the way in which a is read and packed.
	tileRows = 6
	// widestTile is a multiple of every kernel's width.
	widestTile = 64
)

// kernel is the assembly for one instruction set.
type kernel struct {
	name  string
	width int // The columns of a tile.
}

var (
	avx512 = &kernel{name: "AVX-512", width: 64}
	avx2   = &kernel{name: "AVX2", width: 16}

	// kernels holds those that the processor can run, the fastest first.
	kernels = supported()
)

func supported() []*kernel {
	switch {
	case !cpu.X86.HasAVX2 || !cpu.X86.HasFMA:
		return nil
	case cpu.X86.HasAVX512F:
		return []*kernel{avx512, avx2}
	}
	return []*kernel{avx2}
}

// strip is the argument of a kernel: one row of tiles, for which it sets c = alpha a b + beta c.
// The steps are in bytes. Since any steps will do, the kernel need not know whether an operand is packed.
type strip struct {
	rows, columns, depth int // All are positive, and rows is at most tileRows.

	a                    *float32
	aRowStep, aDepthStep int

	b                     *float32 // The columns of one tile are adjacent.
	bTileStep, bDepthStep int

	c        *float32 // All the columns are adjacent.
	cRowStep int

	alpha, beta float32 // With beta 0, c is not read.
}

// The methods below branch because a call through a func value would move its arguments to the heap.

func (k *kernel) multiply(s *strip) {
	if k == avx512 {
		multiplyAVX512(s)
	} else {
		multiplyAVX2(s)
	}
}

func (k *kernel) copyPanels(dst *float32, panelStep int, src *float32, srcStep, panels, depth int) {
	if k == avx512 {
		copyPanels64(dst, panelStep, src, srcStep, panels, depth)
	} else {
		copyPanels16(dst, panelStep, src, srcStep, panels, depth)
	}
}

//go:noescape
func multiplyAVX2(s *strip)

//go:noescape
func multiplyAVX512(s *strip)

// copyPanels6 cuts depth rows of src into panels of 6 columns. It stores each panel without gaps, and the panels
// panelStep apart. The steps are in bytes, and the counts are positive.
//
//go:noescape
func copyPanels6(dst *float32, panelStep int, src *float32, srcStep, panels, depth int)

//go:noescape
func copyPanels16(dst *float32, panelStep int, src *float32, srcStep, panels, depth int)

//go:noescape
func copyPanels64(dst *float32, panelStep int, src *float32, srcStep, panels, depth int)

// transposeRows is how many rows transpose takes at most.
const transposeRows = 8

// transpose turns rows of src, each of depth elements, into columns of dst. It always writes transposeRows columns,
// repeating the last row if there are fewer. The steps are in bytes, and the counts are positive.
//
//go:noescape
func transpose(dst *float32, dstStep int, src *float32, srcStep, rows, depth int)

// dot returns the inner product of n elements. Term i goes to partial sum i%32, and the upper half of the sums is
// then added to the lower until one is left.
//
//go:noescape
func dot(x, y *float32, n int) float32
