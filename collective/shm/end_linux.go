package shm

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/varflow/varflow/collective/backend"
)

// end is one rank.
type end struct {
	job       backend.Job
	peers     []*peer // nil for this rank
	ringBytes int
	crowded   bool // there are more ranks than cores
	monitor   backend.Monitor
	calls     sync.RWMutex // read-locked by each call that uses the memory

	dsts, srcs [][]byte // scratch for AllReduce
}

func (e *end) Rank() int { return e.job.Rank }

func (e *end) Size() int { return e.job.Size }

func (e *end) Split(ctx context.Context, ranks []int) (backend.Backend, error) {
	return backend.Reconnect(ctx, e, ranks, e.job, func(ctx context.Context, job backend.Job) (backend.Backend, error) {
		return open(ctx, job, e.crowded)
	})
}

func (e *end) Abort(cause error) { e.monitor.Abort(cause) }

func (e *end) Close(cause error) error {
	e.monitor.Close(cause)
	e.calls.Lock()
	defer e.calls.Unlock()
	return e.unmap()
}

func (e *end) changed(rank int) {
	e.peers[rank].send.wake()
	e.peers[rank].recv.wake()
}

func (e *end) pass(r *ring, n int) {
	if r.pass(n) {
		e.monitor.Ring(r.peer)
	}
}

// need is a wait for bytes in a ring's window.
type need struct {
	ring  *ring
	bytes int
}

// sleep blocks until one of the needs may be met, or fails if it cannot be.
func (e *end) sleep(ctx context.Context, needs []need) error {
	bell := make(chan struct{}, 1)
	for _, n := range needs {
		n.ring.bell.Store(&bell)
		n.ring.mine.asleep.Store(1)
	}
	defer func() {
		for _, n := range needs {
			n.ring.mine.asleep.Store(0)
			n.ring.bell.Store(nil)
		}
	}()

	// Obstacles are read before the last look, so what a rank did before it left is seen.
	var obstacle error
	for _, n := range needs {
		obstacle = cmp.Or(obstacle, e.monitor.Err(n.ring.peer))
	}
	if slices.ContainsFunc(needs, func(n need) bool { return len(n.ring.window(n.bytes)) >= n.bytes }) {
		return nil
	}
	if obstacle != nil {
		return obstacle
	}
	select {
	case <-bell:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
