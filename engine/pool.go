package engine

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/internal/cpu"
	"github.com/varflow/varflow/internal/runq"
)

// pool is a set of workers and the queues of their ready ops.
//
// # Why no wake-up is lost
//
// A worker is busy, searching or asleep, and state counts the last two. Whoever queues an op then reads state, and
// wakes a sleeper unless a worker is searching. That leaves the op to the searchers, and a searcher stops in one of two
// ways. It goes to sleep: it moves itself to the sleepers in state, and then looks at every queue once more. Or it
// finds an op: it leaves state, and if it was the last searcher and any queue has an op, wakes a sleeper. In both, one
// side writes a queue and reads state, and the other writes state and reads the queues, with sequentially consistent
// atomics, so at least one sees the other. A woken worker counts as searching from the moment it is chosen, so a burst
// of ops wakes workers one after another, as long as each finds work.
//
// Stopping uses the same argument: it sets a bit in state and then sweeps the queues, and whoever queues an op and
// sees the bit sweeps them too.
type pool struct {
	Pool
	engine *Engine
	name   string
	index  uint16
	seats  []*seat
	_      cpu.Pad

	state atomic.Uint64
	_     cpu.Pad

	ranked runq.Heap[record] // ops with a priority other than 0
	_      cpu.Pad

	inject  runq.Ring[record] // ops that were ready when pushed; produced under the push lock
	inbox   runq.Ring[record] // ops made ready from outside the pool; produced under inboxMu
	inboxMu sync.Mutex
	_       cpu.Pad

	mu       sync.Mutex // guards sleepers, and orders the changes to their count in state
	sleepers []*worker
	sweeping atomic.Bool
}

// The fields of pool.state.
const (
	oneSearcher = 1
	oneSleeper  = 1 << 31
	stoppedBit  = 1 << 62
	searchers   = oneSleeper - 1

	sleeperWakes = oneSearcher - oneSleeper
)

func newPool(e *Engine, index uint16, name string, cfg Pool) *pool {
	p := &pool{Pool: cfg, engine: e, name: name, index: index}
	for i := range cfg.Workers {
		s := &seat{pool: p, index: i}
		s.outside.engine, s.outside.tally = e, e.newTally()
		p.seats = append(p.seats, s)
	}
	return p
}

func (p *pool) change(delta int64) uint64 { return p.state.Add(uint64(delta)) }

func (p *pool) stopped() bool { return p.state.Load()&stoppedBit != 0 }

// add queues a ready op from any goroutine. The caller must then call notify.
func (p *pool) add(r *record) {
	if r.has(flagPriority) {
		p.ranked.Push(r, r.priority)
		return
	}
	p.inboxMu.Lock()
	p.inbox.Push(r)
	p.inboxMu.Unlock()
}

// notify makes sure that some worker will look at the queues.
func (p *pool) notify() {
	if s := p.state.Load(); s != 0 && (s&searchers == 0 || s >= stoppedBit) {
		p.wakeOne()
	}
}

func (p *pool) wakeOne() {
	if p.stopped() {
		p.sweepSoon()
		return
	}
	p.mu.Lock()
	n := len(p.sleepers)
	if n == 0 || p.state.Load()&searchers != 0 {
		p.mu.Unlock()
		return
	}
	w := p.sleepers[n-1] // the latest to sleep has the warmest cache
	p.sleepers = p.sleepers[:n-1]
	p.change(sleeperWakes)
	p.mu.Unlock()
	w.wake <- struct{}{}
}

// found ends a search that has found an op.
func (p *pool) found() {
	if s := p.change(-oneSearcher); s != 0 && s&searchers == 0 && p.hasWork() {
		p.wakeOne()
	}
}

// sleep parks a searcher until it is to search again. It returns false, and ends the search, if the pool has stopped.
func (p *pool) sleep(w *worker) bool {
	p.mu.Lock()
	if p.stopped() {
		p.change(-oneSearcher)
		p.mu.Unlock()
		return false
	}
	p.sleepers = append(p.sleepers, w)
	p.change(-sleeperWakes)
	p.mu.Unlock()

	if !p.hasWork() || !p.rouse(w) {
		w.park()
	}
	return true
}

// rouse takes w off the sleepers, unless a waker has been quicker.
func (p *pool) rouse(w *worker) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.sleepers, w)
	if i >= 0 {
		p.sleepers = slices.Delete(p.sleepers, i, i+1)
		p.change(sleeperWakes)
	}
	return i >= 0
}

// stop makes the workers exit once they have nothing to run.
func (p *pool) stop() {
	p.mu.Lock()
	p.state.Or(stoppedBit)
	for _, w := range p.sleepers {
		p.change(sleeperWakes)
		w.wake <- struct{}{}
	}
	p.sleepers = nil
	p.mu.Unlock()
	for _, s := range p.seats {
		s.dismissSpare()
	}
}

// rings yields the queues of the ops with no priority.
func (p *pool) rings(yield func(*runq.Ring[record]) bool) {
	if !yield(&p.inbox) || !yield(&p.inject) {
		return
	}
	for _, s := range p.seats {
		if !yield(&s.local) {
			return
		}
	}
}

func (p *pool) hasWork() bool {
	for q := range p.rings {
		if q.Len() > 0 {
			return true
		}
	}
	return !p.ranked.Empty()
}
