package engine

import (
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/internal/runq"
)

// seat is one place in a pool. Its worker sits there for good. While that worker is blocked in a wait inside an op,
// a stand-in runs ops in its place, and so on for a stand-in that waits, so waits cannot starve the pool.
type seat struct {
	pool    *pool
	index   int
	local   runq.Ring[record] // produced by the seat's own worker
	outside runner            // ends the async ops that were started here

	surplus atomic.Bool // standIns > blocked

	mu       sync.Mutex
	blocked  int
	standIns int
	spare    *worker // a stand-in at rest, kept so that the next wait need not run Init
}

// waitCounts are the waits under way with the contexts that one worker gave out.
type waitCounts struct {
	sync    int
	async   atomic.Int32 // these end for the worker when Async returns
	epoch   uint64       // counts those returns
	blocked bool
}

// cover is a stand-in's duty for one wait. The zero value is none.
type cover struct {
	worker *worker
	async  bool
	epoch  uint64
}

// cover makes sure that the pool keeps its strength while a caller with frame f waits.
func (f *frame) cover() (cover, error) {
	w := f.worker
	if w == nil {
		return cover{}, nil
	}
	s := w.seat
	s.mu.Lock()
	c := cover{w, f.async, w.waits.epoch}
	if !f.async {
		w.waits.sync++
	} else if w.waits.async.Add(1); !w.inAsync.Load() {
		w.waits.async.Add(-1)
		c = cover{}
	}
	s.recount(w)
	started := s.hire()
	s.mu.Unlock()

	if started != nil {
		if err := <-started; err != nil {
			s.mu.Lock()
			s.standIns--
			s.mu.Unlock()
			c.end()
			return cover{}, err
		}
	}
	return c, nil
}

func (c cover) end() {
	w := c.worker
	if w == nil {
		return
	}
	w.seat.mu.Lock()
	defer w.seat.mu.Unlock()
	if !c.async {
		w.waits.sync--
	} else if c.epoch == w.waits.epoch {
		w.waits.async.Add(-1)
	}
	w.seat.recount(w)
}

// leaveAsync ends the covers for an Async that has returned: its goroutines' waits hold no worker.
func (w *worker) leaveAsync() {
	w.inAsync.Store(false)
	if w.waits.async.Load() == 0 {
		return
	}
	w.seat.mu.Lock()
	defer w.seat.mu.Unlock()
	w.waits.async.Store(0)
	w.waits.epoch++
	w.seat.recount(w)
}

func (s *seat) recount(w *worker) {
	if blocked := w.waits.sync > 0 || w.waits.async.Load() > 0; blocked != w.waits.blocked {
		if w.waits.blocked = blocked; blocked {
			s.blocked++
		} else {
			s.blocked--
		}
	}
	s.surplus.Store(s.standIns > s.blocked)
}

// hire adds a stand-in if one is missing. If it is a new one, hire returns the outcome of its Init.
func (s *seat) hire() <-chan error {
	if s.standIns >= s.blocked || s.pool.stopped() {
		return nil
	}
	s.standIns++
	if w := s.spare; w != nil {
		s.spare = nil
		w.wake <- struct{}{}
		return nil
	}
	return newWorker(s, true).start()
}

// withdraw takes the stand-in w off duty if there is one too many, and keeps it as the spare if there is none.
func (s *seat) withdraw(w *worker) (withdrawn, spare bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.standIns <= s.blocked {
		return false, false
	}
	s.standIns--
	s.surplus.Store(s.standIns > s.blocked)
	if s.spare == nil && !s.pool.stopped() {
		s.spare = w
	}
	return true, s.spare == w
}

func (s *seat) dismissSpare() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.spare; w != nil {
		s.spare = nil
		w.wake <- struct{}{}
	}
}
