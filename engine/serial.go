package engine

import (
	"slices"
	"sync"

	"github.com/varflow/varflow/internal/runq"
)

// serialGate lets ready ops through one at a time, in push order. Its methods do nothing on a nil gate.
//
// While a body waits, the ops that it may need are let through as they become ready: those up to the one awaited.
type serialGate struct {
	engine *Engine

	mu        sync.Mutex
	quiet     sync.Cond // signalled when a body returns or starts to wait
	ready     runq.Heap[record]
	next      uint64          // the first op that has not been let through
	early     map[uint64]bool // later ops that have
	running   int             // bodies that have not returned, waiting ones too
	awaited   []uint64        // for each waiting body, the last op that it may need
	resuming  int
	dissolved bool
}

func newSerialGate(e *Engine) *serialGate {
	g := &serialGate{engine: e, next: 1, early: map[uint64]bool{}}
	g.quiet.L = &g.mu
	return g
}

// hold takes a ready op, unless the gate has been dissolved.
func (g *serialGate) hold(r *record) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.dissolved {
		return false
	}
	g.ready.Push(r, -int64(r.Seq()))
	g.admit()
	return true
}

func (g *serialGate) busy() bool { return g.running > len(g.awaited) }

func (g *serialGate) admit() {
	if g.busy() || g.resuming > 0 || g.ready.Empty() {
		return
	}
	last := g.next
	if g.running > 0 {
		last = slices.Max(g.awaited)
	}
	if uint64(-g.ready.Top()) > last {
		return
	}
	r := g.ready.Pop(runq.Lowest)
	for g.early[r.Seq()] = true; g.early[g.next]; g.next++ {
		delete(g.early, g.next)
	}
	g.running++
	g.engine.enqueue(r)
}

// leave notes that a body has returned, or that an op has ended without one.
func (g *serialGate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	g.quiet.Broadcast()
	g.admit()
}

// suspend notes that a caller with frame f starts to wait for ops up to last.
func (g *serialGate) suspend(f *frame, last uint64) {
	if g == nil || !f.inside {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.awaited = append(g.awaited, last)
	g.quiet.Broadcast()
	g.admit()
}

// resume ends that wait, once no other body is running.
func (g *serialGate) resume(f *frame, last uint64) {
	if g == nil || !f.inside {
		return
	}
	// An op that has been let through may need this caller's worker. Without a stand-in, the two bodies overlap.
	c, err := f.cover()
	defer c.end()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.resuming++
	for err == nil && g.busy() && !g.dissolved {
		g.quiet.Wait()
	}
	g.resuming--
	i := slices.Index(g.awaited, last)
	g.awaited = slices.Delete(g.awaited, i, i+1)
	g.admit()
}

// dissolve lets every op through from now on.
func (g *serialGate) dissolve() {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.dissolved = true
	g.quiet.Broadcast()
	for !g.ready.Empty() {
		g.engine.enqueue(g.ready.Pop(runq.Lowest))
	}
}
