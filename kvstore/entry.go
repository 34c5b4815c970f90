package kvstore

import (
	"fmt"
	"sync/atomic"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/mesh"
	"github.com/varflow/varflow/tensor"
)

// entry is a worker's view of a key from one Init on.
type entry struct {
	key *key
	layout.Layout
	bytes int
	clock int // the worker's pushes so far; under the key's callMu

	// shares is set once the workers have agreed on the Init, and then isPlaced.
	shares   []share
	oneShare [1]share // the memory of shares, for most keys
	isPlaced atomic.Bool

	stage    tensor.Buffer // for a sum that is not one of the caller's tensors; guarded by the key's round
	residual residual
}

// share is the part of a key that one server holds.
type share struct {
	layout.Share
	server int // its rank
}

// place divides the key among the servers. chosen is the index of the one that gets a key that is not split.
func (e *entry) place(servers []int, chosen int) {
	e.shares = e.oneShare[:0]
	if e.IsSplit() {
		for i, server := range servers {
			e.shares = append(e.shares, share{e.Split(i, len(servers)), server})
		}
	} else {
		e.shares = append(e.shares, share{e.Whole(), servers[chosen]})
	}
	e.isPlaced.Store(true)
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

// stageBuffer makes the stage on first use, because most keys never need it.
func (e *entry) stageBuffer() tensor.Buffer {
	if e.stage.DType() == 0 {
		e.stage = tensor.NewBuffer(e.DType, e.Len())
	}
	return e.stage
}

// newRequests returns a request to the server of each share, with no ask yet.
func (e *entry) newRequests(priority int) []mesh.Call {
	requests := make([]mesh.Call, len(e.shares))
	for i := range requests {
		requests[i].Server, requests[i].Priority = e.shares[i].server, priority
	}
	return requests
}

// send tells done when all the requests have ended.
func (c *core) send(requests []mesh.Call, done callback.Done) {
	if len(requests) == 1 {
		requests[0].Done = done
		c.mesh.Send(&requests[0])
		return
	}
	for i, done := range callback.Split(done, len(requests)) {
		requests[i].Done = done
		c.mesh.Send(&requests[i])
	}
}
