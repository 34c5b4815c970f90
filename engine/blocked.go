package engine

import "sync/atomic"

// waitCounts are the waits that block one worker: its own, and those of any goroutine with a context that it gave out,
// since its op may be waiting for that goroutine.
//
// The waits with an async op's context stop counting all at once, when Async returns. That begins a new epoch, so a wait
// that ends later knows that it has been counted out already.
type waitCounts struct {
	sync       int
	async      atomic.Int32
	asyncEpoch uint64
	retired    bool
	counted    bool // in workerSlot.blocked
}

func (c *waitCounts) any() bool { return !c.retired && (c.sync > 0 || c.async.Load() > 0) }

// workerBlock is one wait's hold on a worker. The zero value holds none.
type workerBlock struct {
	worker     *worker
	async      bool
	asyncEpoch uint64
}

// blockWorker makes sure that a pool keeps its strength while a caller with frame f waits. The caller must end the block.
// onWorker is the worker that the caller is, or nil. That one is blocked whichever op's context it uses. With a context
// of no op it gets no stand-in, which is how an op keeps all others of a pool of one worker out while it waits.
func blockWorker(f *frame, onWorker *worker) (workerBlock, error) {
	b := workerBlock{worker: f.worker, async: f.async}
	if onWorker != nil && f.inside {
		b = workerBlock{worker: onWorker}
	}
	w := b.worker
	if w == nil {
		return b, nil
	}

	s := w.slot
	s.startMu.Lock()
	defer s.startMu.Unlock()
	s.mu.Lock()
	b.asyncEpoch = w.waits.asyncEpoch
	if b.async {
		// This writes the count and reads inAsync, and leaveAsync does the opposite, so at least one sees the other.
		w.waits.async.Add(1)
		if !w.inAsync.Load() {
			w.waits.async.Add(-1)
			b = workerBlock{}
		}
	} else {
		w.waits.sync++
	}
	s.recountLocked(w)
	standIn := s.addStandInLocked()
	s.mu.Unlock()

	if standIn != nil {
		if err := s.start(standIn); err != nil {
			b.end()
			return workerBlock{}, err
		}
	}
	return b, nil
}

func (b workerBlock) end() {
	w := b.worker
	if w == nil {
		return
	}
	w.slot.mu.Lock()
	defer w.slot.mu.Unlock()
	if !b.async {
		w.waits.sync--
	} else if b.asyncEpoch == w.waits.asyncEpoch {
		w.waits.async.Add(-1)
	}
	w.slot.recountLocked(w)
}

// leaveAsync notes that Async has returned, so that the waits of its goroutines no longer block the worker.
func (w *worker) leaveAsync() {
	w.inAsync.Store(false)
	if w.waits.async.Load() == 0 {
		return
	}
	w.slot.mu.Lock()
	defer w.slot.mu.Unlock()
	w.waits.async.Store(0)
	w.waits.asyncEpoch++
	w.slot.recountLocked(w)
}
