package engine

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/internal/base/invariant"
	"github.com/varflow/varflow/internal/base/runq"
)

const (
	// spareTime is how long a stand-in that is no longer needed rests before it leaves, in case the next wait comes soon.
	spareTime = time.Second
	// maxLockedStandIns is for the whole process, because Go ends one that has 10,000 threads.
	maxLockedStandIns = 4096
)

// lockedStandIns counts those of all engines' pools that lock their threads.
var lockedStandIns atomic.Int32

// workerSlot is one place in a pool, and its index is the worker's number. Its owner has it for good.
//
// While the owner is blocked in a wait inside an op, a stand-in runs tasks in its place, and so on for a stand-in that
// waits, so waits cannot starve the pool. The slot keeps as many stand-ins on duty as it has blocked workers. When a wait
// ends there is a surplus, and the first stand-in to notice, between two tasks or by being woken, withdraws. One of those
// that withdraw rests as the spare, so that the next wait need not run Init, and the others exit.
type workerSlot struct {
	pool    *pool
	index   int
	owner   *worker
	local   runq.Ring[task] // produced by the owner
	outside runner          // ends the async ops that were started here

	surplus    atomic.Bool // standIns > blocked
	trimWanted atomic.Bool // the owner is to call forget before it sleeps

	// startMu is held until a new stand-in has run Init, so that no other wait counts on one that then fails.
	startMu sync.Mutex

	mu       sync.Mutex
	blocked  int
	standIns int       // on duty
	asleep   []*worker // those of them that have found nothing to do
	spare    *worker
}

func newWorkerSlot(p *pool, index int) *workerSlot {
	s := &workerSlot{pool: p, index: index}
	s.outside.engine, s.outside.tally = p.engine, p.engine.tallies.add()
	s.owner = newWorker(s, false)
	return s
}

// recountLocked brings the slot up to date with w's waits, and with standIns.
func (s *workerSlot) recountLocked(w *worker) {
	if blocked := w.waits.any(); blocked != w.waits.counted {
		w.waits.counted = blocked
		if blocked {
			s.blocked++
		} else {
			s.blocked--
		}
	}
	invariant.Check(s.blocked >= 0 && s.standIns >= 0, "a slot's counts are not negative")
	s.surplus.Store(s.standIns > s.blocked)
	if s.standIns > s.blocked {
		for _, standIn := range s.asleep {
			s.pool.idle.Wake(standIn.wakeUp)
		}
	}
}

// addStandInLocked puts a stand-in on duty if one is missing. If that is a new one, the caller must pass it to start.
func (s *workerSlot) addStandInLocked() (toStart *worker) {
	if s.standIns >= s.blocked || s.pool.idle.Stopped() {
		return nil
	}
	s.standIns++
	if s.spare == nil {
		return newWorker(s, true)
	}
	s.spare.wakeUp <- struct{}{}
	s.spare = nil
	return nil
}

// start returns once a new stand-in has run Init. After an error, it is off duty again.
func (s *workerSlot) start(standIn *worker) error {
	var err error
	if s.pool.LockThread && lockedStandIns.Add(1) > maxLockedStandIns {
		err = fmt.Errorf("%w: %s locks its threads, and the process may have %d stand-ins for such pools",
			ErrTooManyWaits, describePool(s.pool.name), maxLockedStandIns)
	} else if started := standIn.start(); s.pool.Init != nil {
		err = <-started
	}
	if err != nil {
		s.mu.Lock()
		s.standIns--
		s.mu.Unlock()
		s.retire(standIn)
	}
	return err
}

// retire notes that a worker is gone for good, so that waits with the contexts that it gave out hold nothing up.
func (s *workerSlot) retire(w *worker) {
	if w.isStandIn && s.pool.LockThread {
		lockedStandIns.Add(-1)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	w.waits.retired = true
	s.recountLocked(w)
}

func (w *worker) isSurplus() bool { return w.isStandIn && w.slot.surplus.Load() }

// withdraw takes the calling stand-in off duty, unless another has been quicker.
func (s *workerSlot) withdraw() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.standIns <= s.blocked {
		return false
	}
	s.standIns--
	s.surplus.Store(s.standIns > s.blocked)
	return true
}

// restAsSpare is for a stand-in that has withdrawn. It tells whether that is back on duty, or else is to exit.
func (w *worker) restAsSpare() (recalled bool) {
	s := w.slot
	s.mu.Lock()
	if s.spare != nil || s.pool.idle.Stopped() {
		s.mu.Unlock()
		return false
	}
	s.spare = w
	s.mu.Unlock()

	timer := time.NewTimer(spareTime)
	defer timer.Stop()
	w.holdNothingDuring(func() {
		select {
		case <-w.wakeUp:
			recalled = true
		case <-timer.C:
		}
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spare == w {
		s.spare = nil
		return false
	}
	if !recalled { // The call came just as the time was up.
		<-w.wakeUp
	}
	return !s.pool.idle.Stopped()
}

func (s *workerSlot) dismissSpare() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spare != nil {
		s.spare.wakeUp <- struct{}{}
		s.spare = nil
	}
}

// noteAsleep says whether a stand-in is about to sleep for want of tasks, and so has to be woken if it is surplus.
func (s *workerSlot) noteAsleep(w *worker, asleep bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if asleep {
		s.asleep = append(s.asleep, w)
	} else {
		s.asleep = slices.DeleteFunc(s.asleep, func(other *worker) bool { return other == w })
	}
}
