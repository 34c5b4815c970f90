package shm

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/base/spin"
)

// end is one rank.
type end struct {
	job       backend.Job
	peers     []*peer // nil for this rank
	ringBytes int
	crowded   bool // there are more ranks than cores
	loansPay  bool // on every rank
	monitor   backend.Monitor
	calls     sync.RWMutex // read-locked by each call that uses the memory

	dsts, srcs   [][]byte          // scratch for AllReduce
	sends, recvs []backend.Message // scratch for Transpose

	// The peers read token with each loan, so it shares no cache line with what changes.
	_     cpu.Pad
	token atomic.Uint64
	_     cpu.Pad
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

// others yields the peers from the next rank on, so that the ranks do not all turn to the same one at once.
func (e *end) others(yield func(rank int, p *peer) bool) {
	for rank := e.job.Rank + 1; ; rank++ {
		if rank == e.job.Size {
			rank = 0
		}
		if rank == e.job.Rank || !yield(rank, e.peers[rank]) {
			return
		}
	}
}

func (e *end) changed(rank int) {
	e.peers[rank].send.wake()
	e.peers[rank].recv.wake()
}

func (e *end) publish(r *ring, size int, last bool) {
	r.publish(size, last)
	e.wakePeer(r)
}

func (e *end) release(r *ring, size int) {
	r.release(size)
	e.wakePeer(r)
}

func (e *end) wakePeer(r *ring) {
	if r.peerNeedsWaking() {
		e.monitor.Ring(r.peer)
	}
}

func (e *end) newWait() spin.Wait { return spin.Wait{Crowded: e.crowded, Remote: true} }

// need is a wait for a ring to be ready for a frame of some size.
type need struct {
	ring *ring
	size int
}

// sleep blocks until one of the needs may be met, or fails if it cannot be.
func (e *end) sleep(ctx context.Context, needs []need) error {
	bell := make(chan struct{}, 1)
	for _, n := range needs {
		n.ring.bell.Store(&bell)
		n.ring.asleep.Store(1)
	}
	defer func() {
		for _, n := range needs {
			n.ring.asleep.Store(0)
			n.ring.bell.Store(nil)
		}
	}()

	// Obstacles are read before the last look, so what a rank did before it left is seen.
	var obstacle error
	for _, n := range needs {
		obstacle = cmp.Or(obstacle, e.monitor.Err(n.ring.peer))
	}
	if slices.ContainsFunc(needs, func(n need) bool { return n.ring.ready(n.size) }) {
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
