package stepper

import (
	"bytes"
	"sync"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

// A half-float weight is stepped as a float32, its master, and then rounded. Under MasterWeights the state keeps the
// remainder, which is the master less the rounded weight, and not the master itself. So the weight remains the truth.
// A remainder of zero fits any weight. If someone has overwritten the weight, adding the old remainder either still
// rounds to the new weight, and does no harm, or does not, and the remainder is dropped.

// blockLength is the most elements that go through a scratch at once.
const blockLength = 1024

type scratch struct {
	master, grad, wide [blockLength]float32
	rounded            [blockLength]uint16
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func borrowScratch() *scratch {
	tmp, _ := scratches.Get().(*scratch)
	return tmp
}

func (tmp *scratch) giveBack() { scratches.Put(tmp) }

// widenWeights sets master to a block of half-float weights plus their remainder, which may be the zero Buffer.
func (tmp *scratch) widenWeights(master []float32, weights, remainder tensor.Buffer) {
	kernel.Widen(master, weights)
	if remainder.DType() == 0 {
		return
	}
	kernel.Accumulate(tensor.BufferOf(master), remainder)

	// A master rounds to its weight, unless someone has overwritten that.
	rounded := tensor.BufferOfHalves(weights.DType(), tmp.rounded[:len(master)])
	kernel.Narrow(rounded, master)
	if bytes.Equal(rounded.Bytes(), weights.Bytes()) {
		return
	}
	kernel.Widen(tmp.wide[:], weights)
	for i, bits := range tensor.Elements[uint16](weights) {
		if tmp.rounded[i] != bits {
			master[i] = tmp.wide[i]
		}
	}
}

// narrowWeights rounds a block of masters to weights, and keeps what that drops in remainder, unless it is the zero Buffer.
func (tmp *scratch) narrowWeights(weights, remainder tensor.Buffer, master []float32) {
	kernel.Narrow(weights, master)
	if remainder.DType() != 0 {
		kernel.Widen(tmp.wide[:], weights)
		kernel.Subtract(tensor.Elements[float32](remainder), master, tmp.wide[:])
	}
}
