package stepper

import (
	"bytes"
	"sync"

	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/tensor"
)

// A half-float weight is stepped as a float32, its master, and then rounded. Under MasterWeights the state keeps the
// residual, which is the master less the rounded weight, and not the master itself. So the weight remains the truth:
// a residual of zeros fits any weights, and one that is left over from other weights is too small to show, or is dropped.

func isHalf(dtype tensor.DType) bool { return kernel.Wide(dtype) != dtype }

// blockLength is the most elements that go through a scratch at once.
const blockLength = 1024

type scratch struct {
	master, grad, wide [blockLength]float32
	rounded            [blockLength]uint16
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func borrowScratch() *scratch {
	room, _ := scratches.Get().(*scratch)
	return room
}

func (room *scratch) giveBack() { scratches.Put(room) }

// widenWeights sets master to a block of half-float weights plus their residual, which may be the zero Buffer.
func (room *scratch) widenWeights(master []float32, weights, residual tensor.Buffer) {
	kernel.Widen(master, weights)
	if residual.DType() == 0 {
		return
	}
	kernel.Accumulate(tensor.BufferOf(master), residual)

	// A master rounds to its weight, unless someone has overwritten that.
	rounded := tensor.BufferOfHalves(weights.DType(), room.rounded[:len(master)])
	kernel.Narrow(rounded, master)
	if bytes.Equal(rounded.Bytes(), weights.Bytes()) {
		return
	}
	kernel.Widen(room.wide[:], weights)
	for i, bits := range tensor.Elements[uint16](weights) {
		if room.rounded[i] != bits {
			master[i] = room.wide[i]
		}
	}
}

// narrowWeights rounds a block of masters to weights, and keeps what that drops in residual, unless it is the zero Buffer.
func (room *scratch) narrowWeights(weights, residual tensor.Buffer, master []float32) {
	kernel.Narrow(weights, master)
	if residual.DType() != 0 {
		kernel.Widen(room.wide[:], weights)
		kernel.Subtract(tensor.Elements[float32](residual), master, room.wide[:])
	}
}
