package idle

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/base/invariant"
)

// Workers tracks the workers of one pool that have no op. A worker is busy, searching or asleep, and state counts the
// last two.
//
// # Why no wake-up is lost
//
// Whoever queues an op then reads state, and wakes a sleeper unless a worker is searching. That leaves the op to the
// searchers, and a searcher stops in one of two ways. It goes to sleep: it moves itself to the sleepers in state, and
// then looks at every queue once more. Or it finds an op: it leaves state, and if it was the last searcher and any queue
// has an op, wakes a sleeper. In both, one side writes a queue and reads state, and the other writes state and reads the
// queues, with sequentially consistent atomics, so at least one sees the other. (A pusher writes its queue with
// a cheaper store, and the release of the push lock, which comes before it reads state, is its fence.)
//
// A woken worker counts as searching from the moment it is chosen, so a burst of ops wakes workers one after another, as
// long as each finds work.
//
// Stopping uses the same argument: it sets a bit in state, and the last searcher to leave then looks at every queue. If
// it finds an op, it has the queues swept, as does whoever queues an op and sees the bit.
type Workers struct {
	_     cpu.Pad
	state atomic.Uint64
	_     cpu.Pad

	mu       sync.Mutex // guards sleepers, and orders the changes to their count in state
	sleepers []Worker
}

// Worker is the channel on which one worker sleeps.
type Worker chan struct{}

// NewWorker returns a worker that is awake.
func NewWorker() Worker { return make(Worker, 1) }

// The fields of Workers.state.
const (
	oneSearcher = 1
	oneSleeper  = 1 << 31
	stoppedBit  = 1 << 62
	searchers   = oneSleeper - 1

	sleeperWakes = oneSearcher - oneSleeper
)

func (ws *Workers) change(delta int64) uint64 {
	s := ws.state.Add(uint64(delta))
	invariant.Check(s&searchers < oneSleeper/2, "a worker ends only a search that it has begun")
	return s
}

// Stopped tells whether Stop has been called.
func (ws *Workers) Stopped() bool { return ws.state.Load()&stoppedBit != 0 }

// WillLook tells whoever has just queued an op whether it can leave it at that: all workers are busy and look when they
// are done, or one is searching. If not, it must call WakeOne, or sweep if the pool has stopped.
func (ws *Workers) WillLook() bool {
	s := ws.state.Load()
	return s == 0 || (s&searchers != 0 && s < stoppedBit)
}

// WakeOne wakes a sleeper, unless a worker is searching.
func (ws *Workers) WakeOne() {
	ws.mu.Lock()
	last := len(ws.sleepers) - 1
	if last < 0 || ws.state.Load()&searchers != 0 {
		ws.mu.Unlock()
		return
	}
	w := ws.sleepers[last] // the latest to sleep has the warmest cache
	ws.sleepers = ws.sleepers[:last]
	ws.change(sleeperWakes)
	ws.mu.Unlock()
	w <- struct{}{}
}

// Wake wakes w if it is asleep.
func (ws *Workers) Wake(w Worker) {
	if ws.CancelSleep(w) {
		w <- struct{}{}
	}
}

// BeginSearch counts the caller as searching, and returns how many workers now are.
func (ws *Workers) BeginSearch() int { return int(ws.change(oneSearcher) & searchers) }

// EndSearch counts the caller as busy. If it returns true, nobody is left to search, and the caller must look at every
// queue and, if one has an op, do as if it had queued that.
func (ws *Workers) EndSearch() (wasLast bool) {
	s := ws.change(-oneSearcher)
	return s != 0 && s&searchers == 0
}

// BeginSleep counts a searcher as asleep, unless the pool has stopped. The worker must then look at every queue, and
// receive from w unless CancelSleep returns true. After either it is searching again.
func (ws *Workers) BeginSleep(w Worker) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.Stopped() {
		return false
	}
	ws.sleepers = append(ws.sleepers, w)
	ws.change(-sleeperWakes)
	return true
}

// CancelSleep takes w off the sleepers, unless a waker has been quicker.
func (ws *Workers) CancelSleep(w Worker) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	i := slices.Index(ws.sleepers, w)
	if i >= 0 {
		ws.sleepers = slices.Delete(ws.sleepers, i, i+1)
		ws.change(sleeperWakes)
	}
	return i >= 0
}

// Stop wakes all workers, and lets none sleep again.
func (ws *Workers) Stop() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.state.Or(stoppedBit)
	for _, w := range ws.sleepers {
		ws.change(sleeperWakes)
		w <- struct{}{}
	}
	ws.sleepers = nil
}
