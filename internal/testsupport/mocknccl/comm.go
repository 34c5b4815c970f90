package mocknccl

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

type uniqueID [128]byte

func newUniqueID() (id uniqueID) {
	_, _ = rand.Read(id[:]) // It cannot fail.
	return id
}

// addressSpace returns the bytes at an address, as one rank's kernels see them.
type addressSpace func(address uintptr, size int) ([]byte, error)

// request is a call as the C functions take it. count is the elements of one part, where a collective has parts.
type request struct {
	collective backend.Collective
	send, recv uintptr
	count      int
	dtype      tensor.DType
	op         backend.ReduceOp
	root       int
}

// clique is what the ranks of a communicator share.
type clique struct {
	joined   int           // is guarded by formingMu
	complete chan struct{} // closed when all ranks have joined

	// mu is held while the data moves, so a rank that has taken its request back knows that nobody uses its memory.
	mu      sync.Mutex
	pending []*enqueued // by rank
}

type enqueued struct {
	request
	src, dst []byte
	callback func()
}

// forming has the cliques that some rank has yet to join.
var (
	formingMu sync.Mutex
	forming   = map[uniqueID]*clique{}
)

// comm is one rank's communicator.
type comm struct {
	*clique
	rank   int
	memory addressSpace
}

// initRank returns when all ranks have called it, or when ctx ends.
func initRank(ctx context.Context, id uniqueID, rank, size int, memory addressSpace) (*comm, error) {
	formingMu.Lock()
	c := forming[id]
	if c == nil {
		c = &clique{complete: make(chan struct{}), pending: make([]*enqueued, size)}
		forming[id] = c
	}
	if c.joined++; c.joined == size {
		delete(forming, id)
		close(c.complete)
	}
	formingMu.Unlock()

	select {
	case <-c.complete:
		return &comm{c, rank, memory}, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// enqueue starts a call. callback is called once all ranks have made theirs, and otherwise never.
func (c *comm) enqueue(r request, callback func()) error {
	srcBytes, dstBytes := r.count*r.dtype.Size(), r.count*r.dtype.Size()
	if r.collective == backend.ReduceScatter || r.collective == backend.AllToAll {
		srcBytes *= len(c.pending)
	}
	if r.collective == backend.AllGather || r.collective == backend.AllToAll {
		dstBytes *= len(c.pending)
	}
	src, err := c.memory(r.send, srcBytes)
	if err != nil {
		return fmt.Errorf("invalid argument: %w", err)
	}
	dst, err := c.memory(r.recv, dstBytes)
	if err != nil {
		return fmt.Errorf("invalid argument: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending[c.rank] = &enqueued{r, src, dst, callback}
	if !slices.Contains(c.pending, nil) {
		go c.run()
	}
	return nil
}

// abort takes this rank's call back, and tells nobody.
func (c *comm) abort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending[c.rank] = nil
}

func (c *clique) run() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Contains(c.pending, nil) {
		return // A rank has aborted meanwhile.
	}
	move(c.pending)
	for _, e := range c.pending {
		go e.callback()
	}
	clear(c.pending)
}

// move carries out the call of all ranks.
func move(ranks []*enqueued) {
	r := ranks[0].request
	size := r.count * r.dtype.Size()
	part := func(data []byte, rank int) []byte { return data[rank*size:][:size] }
	// reduce combines the i-th parts of the sources.
	reduce := func(i int, dst []byte) {
		var srcs [][]byte
		for _, from := range slices.Backward(ranks) {
			srcs = append(srcs, part(from.src, i))
		}
		kernel.Reduce(r.dtype, kernel.Op(r.op), [][]byte{dst}, srcs)
	}
	for rank, to := range ranks {
		switch r.collective {
		case backend.AllReduce:
			if rank == 0 {
				reduce(0, to.dst)
			} else {
				copy(to.dst, ranks[0].dst)
			}
		case backend.Broadcast:
			if rank != r.root {
				copy(to.dst, ranks[r.root].src)
			}
		case backend.AllGather:
			for peer, from := range ranks {
				copy(part(to.dst, peer), from.src)
			}
		case backend.ReduceScatter:
			reduce(rank, to.dst)
		case backend.AllToAll:
			for peer, from := range ranks {
				copy(part(to.dst, peer), part(from.src, rank))
			}
		}
	}
}
