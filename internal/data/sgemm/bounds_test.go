//go:build unix

package sgemm

import (
	"math/rand/v2"
	"os"
	"runtime/debug"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"gonum.org/v1/gonum/blas/blas32"
)

// fenced returns a megabyte of floats between two pages that may not be touched.
func fenced(t *testing.T) []float32 {
	const size = 1 << 20
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, size+2*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(memory)) })
	require.NoError(t, unix.Mprotect(memory[page:page+size], unix.PROT_READ|unix.PROT_WRITE))
	return unsafe.Slice((*float32)(unsafe.Pointer(&memory[page])), size/4)
}

// Guard values would catch only a stray write. A fence on either side of each matrix catches a stray read too.
func TestNothingOutsideTheMatricesIsTouched(t *testing.T) {
	forEachKernel(t, func(t *testing.T, k *kernel) {
		defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
		rooms := [][]float32{fenced(t), fenced(t), fenced(t)}
		r := rand.New(rand.NewPCG(9, 9))
		for _, s := range testShapes() {
			a, b, c := s.operands(r, gap(r))
			for _, atEnd := range []bool{false, true} {
				for i, g := range []*blas32.General{&a, &b, &c} {
					room := rooms[i]
					if atEnd {
						room = room[len(room)-len(g.Data):]
					}
					g.Data = room[:copy(room, g.Data)]
				}
				for _, beta := range []float32{0, 0.5} {
					require.NotPanics(t, func() { k.gemm(t.Context(), s.tA, s.tB, 1, a, b, beta, c) }, s)
				}
			}
		}
	})
}
