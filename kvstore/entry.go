package kvstore

import (
	"fmt"
	"sync/atomic"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/mesh"
	"github.com/varflow/varflow/tensor"
)

// entry is a worker's view of a key from one Init to the next.
type entry struct {
	key *key
	layout.Layout
	bytes int
	// shape and mesh are for the flight recorder.
	shape string
	mesh  *mesh.Mesh
	clock int // the worker's pushes so far; under the key's callMu

	// shares is set once the workers have agreed on the Init, and then isPlaced.
	shares   []share
	oneShare [1]share // the memory of shares, for most keys
	isPlaced atomic.Bool

	// hostCopy is host memory for a sum that is not one of the caller's tensors, and for a value on its way from or to a device.
	// It needs no lock, because the engine runs the key's pushes and pulls one at a time: a push overwrites the key's roundVar,
	// and a pull reads that and overwrites pullVar.
	hostCopy tensor.Buffer
	residual residual
}

// checkFits returns an error unless each tensor has the key's layout. It passes over what fails a call in any case: a nil
// tensor, and a key whose Init had none.
func (e *entry) checkFits(tensors ...*tensor.Tensor) error {
	for _, t := range tensors {
		if t != nil && e.DType != 0 && !e.Fits(t) {
			return fmt.Errorf("%w: key %q holds %v, not %v", collective.ErrMismatch, e.key.name, e.Layout, t)
		}
	}
	return nil
}

// ensureHostCopy makes the host copy on first use, because most keys never need it.
func (e *entry) ensureHostCopy() tensor.Buffer {
	if e.hostCopy.DType() == 0 {
		e.hostCopy = tensor.NewBuffer(e.DType, e.Len())
	}
	return e.hostCopy
}
