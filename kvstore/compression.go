package kvstore

import (
	"fmt"
	"math"
	"sync"

	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/kvstore/internal/compress"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/tensor"
)

// Compression sends a code of one or two bits for each element of a push. What the code does not stand for stays with
// the worker, as a residual that is added to its next push. The zero value is none.
//
// The codes are MXNet's: the first element in the highest bits, padded to four bytes.
type Compression struct{ scheme compress.Scheme }

// OneBit sends +1 for a value above the threshold, and otherwise -1.
func OneBit(threshold float32) Compression {
	return Compression{compress.Scheme{Bits: 1, Threshold: threshold}}
}

// TwoBit sends the threshold, which must be positive, with the value's sign if the value reaches it, and otherwise 0.
func TwoBit(threshold float32) Compression {
	return Compression{compress.Scheme{Bits: 2, Threshold: threshold}}
}

func (c Compression) check() error {
	bits, threshold := c.scheme.Bits, c.scheme.Threshold
	if !isFinite(threshold) || (bits == 2 && threshold <= 0) {
		return fmt.Errorf("%d-bit compression with the threshold %v", bits, threshold)
	}
	return nil
}

func isFinite(x float32) bool { return math.Abs(float64(x)) <= math.MaxFloat32 }

// compresses tells whether this worker compresses its pushes of a key's whole value.
func (c *core) compresses(e *entry) bool {
	return c.cfg.Compression != Compression{} && e.DType == tensor.F32
}

// residual is what compression has held back of a worker's pushes to a key.
type residual struct {
	mu sync.Mutex // A snapshot does not hold back the pushes of other goroutines.
	// values is nil for all zeros, since a table that gets only rows may be too large for a worker.
	values []float32
}

func (r *residual) allocateLocked(elements int) {
	if r.values == nil {
		r.values = make([]float32, elements)
	}
}

// checkFinite refuses a push that would leave a NaN or an infinity in the residual, where it would stay for good.
func (r *residual) checkFinite(push []float32) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.allocateLocked(len(push))
	for i, x := range push {
		if !isFinite(r.values[i] + x) {
			return fmt.Errorf("element %d is %w, and cannot be compressed", i, horovod.ErrNotFinite)
		}
	}
	return nil
}

// encode returns the codes for a span of a push that has been checked.
func (r *residual) encode(scheme compress.Scheme, push []float32, span layout.Span) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	return scheme.Encode(r.values[span.From:span.To], push[span.From:span.To])
}

// copyTo writes the residual to memory that holds zeros.
func (r *residual) copyTo(zeros []float32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	copy(zeros, r.values)
}

// savedResiduals are those of all the workers that made a snapshot or a checkpoint, one after another.
type savedResiduals struct {
	layout layout.Layout
	read   func(firstElement int, into tensor.Buffer) error
}

// restore takes a worker's part of the saved residuals. With fewer workers than before, each takes over those of several.
func (r *residual) restore(all *savedResiduals, elements, worker, workers int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	one := tensor.NewBuffer(tensor.F32, elements)
	for from := worker * elements; from < all.layout.Len(); from += workers * elements {
		if err := all.read(from, one); err != nil {
			return err
		}
		r.allocateLocked(elements)
		kernel.Accumulate(tensor.BufferOf(r.values), one)
	}
	return nil
}
