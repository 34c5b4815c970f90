package engine

import (
	"runtime"
	"time"
	"unsafe"

	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/base/runq"
)

const (
	// fairPeriod is how many ops a worker runs from its own chain and queue before it lets other work in.
	fairPeriod = 32
	// takeAtOnce spreads the cost of a contended queue over many ops, and still leaves them to be stolen.
	takeAtOnce = 32

	// maxSearchers bounds the cores that a pool spends on looking for work.
	maxSearchers = 4
	// searchRounds of pausesPerRound pauses are about 50 µs, a few times what it costs to sleep and be woken.
	searchRounds = 16
	// A round is a few microseconds. A worker that looked more often would take each op as it is pushed, and fight
	// the pusher for every cache line. It does look after every pause while someone waits for a result.
	pausesPerRound = 48
	pauseLength    = 4
	roundTime      = 5 * time.Microsecond
)

// choose returns the task to run next, which is usually the successor that the last one made ready. It blocks until
// there is one, and returns nil when the pool has stopped or the worker is a stand-in too many.
func (w *worker) choose(next *task) *task {
	p := w.pool
	w.picks++
	if next != nil && next.op.effectivePriority() < p.byPriority.Top() {
		w.postpone(next)
		next = nil
	}
	if w.picks%fairPeriod == 0 {
		if other := w.pickFairly(next); other != nil {
			if next != nil {
				w.postpone(next)
			}
			return other
		}
	}
	if next == nil {
		next = w.poll()
	}
	if next == nil {
		w.noteDelay()
		next = w.search()
	}
	return next
}

func (w *worker) postpone(t *task) {
	if w.isStandIn || t.op.has(opPriority) {
		w.pool.add(t)
	} else {
		w.slot.local.Push(t)
	}
	w.pool.notify()
}

// pickFairly returns a task that has waited and has the priority of next, from each queue in rotation.
func (w *worker) pickFairly(next *task) *task {
	p := w.pool
	if next != nil && next.op.effectivePriority() > 0 {
		return p.byPriority.Pop(next.op.effectivePriority())
	}
	if p.byPriority.Top() > 0 {
		return nil
	}
	const sources = 4
	for i := range uint32(sources) {
		var t *task
		switch (w.picks/fairPeriod + i) % sources {
		case 0:
			t = w.slot.local.Pop()
		case 1:
			t = p.pushed.Pop()
		case 2:
			t = p.inbox.Pop()
		default:
			t = w.nextVictim().local.Pop()
		}
		if t != nil {
			return t
		}
	}
	return nil
}

func (w *worker) nextVictim() *workerSlot {
	if w.victim++; w.victim == len(w.pool.slots) {
		w.victim = 0
	}
	return w.pool.slots[w.victim]
}

// poll looks at every queue once, in the order of priority and then of nearness.
func (w *worker) poll() *task {
	p := w.pool
	if t := p.byPriority.Pop(1); t != nil {
		return t
	}
	if t := w.slot.local.Pop(); t != nil {
		return t
	}
	if t := w.take(&p.inbox, len(p.slots)); t != nil {
		return t
	}
	if t := w.takePushed(); t != nil {
		return t
	}
	for range p.slots {
		if t := w.take(&w.nextVictim().local, 2); t != nil {
			return t
		}
	}
	return p.byPriority.Pop(runq.Lowest)
}

// takePushed is take for the queue that pushers fill.
//
// A worker that is quicker than the pusher would come back for each task as it is pushed, and each visit takes cache
// lines from the pusher, which limits the throughput. So one that has just found few stays away for a round, unless
// somebody is waiting for a result, or its own op has pushed.
func (w *worker) takePushed() *task {
	e, p := w.engine, w.pool
	nobodyWaits := e.multicore && e.waiting.Load() == 0
	if w.foundFew.Load() {
		w.foundFew.Store(false)
		if nobodyWaits && time.Since(e.started)-w.foundFewAt < roundTime {
			return nil
		}
	}
	if n := p.pushed.Len(); nobodyWaits && n > 0 && n < takeAtOnce {
		w.foundFew.Store(true)
		w.foundFewAt = time.Since(e.started)
	}
	return w.take(&p.pushed, len(p.slots))
}

// notePush has the worker of an op that has pushed look at the queue as soon as that op returns.
func (f *frame) notePush() {
	if w := f.worker; w != nil && w.foundFew.Load() {
		w.foundFew.Store(false)
	}
}

// take returns the oldest task of q, and moves the rest of one share in shares to the worker's own queue.
func (w *worker) take(q *runq.Ring[task], shares int) *task {
	if n := q.Len(); n == 0 {
		return nil
	} else if n <= shares || w.isStandIn {
		return q.Pop()
	}
	var taken [takeAtOnce]*task
	n := q.Take(taken[:], shares)
	if n == 0 {
		return nil
	}
	if n > 1 {
		for _, t := range taken[1:n] {
			cpu.Prefetch(unsafe.Pointer(t))
			w.slot.local.Stage(t)
		}
		w.slot.local.Publish()
		w.pool.notify()
	}
	return taken[0]
}

// search looks for a task for a while, and then sleeps until there may be one.
func (w *worker) search() *task {
	e, p := w.engine, w.pool
	w.woke = e.checkIdle() || w.woke
	spin := p.idle.BeginSearch() <= maxSearchers && e.multicore
	var t *task
	for t == nil && !w.isSurplus() {
		if spin {
			t = w.spin()
		}
		if t == nil {
			if !w.sleep() {
				break
			}
			t = w.poll()
		}
	}
	if p.idle.EndSearch() && p.hasWork() {
		p.wake()
	}
	return t
}

func (w *worker) spin() *task {
	e := w.engine
	for round := range searchRounds {
		// A pusher or a woken waiter may be in line for this processor. A locked thread yields only by sleeping.
		if (round > 0 || w.woke) && !w.pool.LockThread {
			w.woke = false
			runtime.Gosched()
		}
		for range pausesPerRound {
			cpu.Pause(pauseLength)
			if e.waiting.Load() > 0 {
				if t := w.poll(); t != nil {
					return t
				}
			}
		}
		if t := w.poll(); t != nil || w.pool.idle.Stopped() || w.mustLeaveOrTrim() {
			return t
		}
	}
	return nil
}

// mustLeaveOrTrim tells whether the worker has something to do other than a task. Whoever makes that so then wakes it.
func (w *worker) mustLeaveOrTrim() bool {
	if w.isStandIn {
		return w.slot.surplus.Load()
	}
	return w.slot.trimWanted.Load()
}

// sleep blocks until the worker is to search again. It returns false if the pool has stopped.
func (w *worker) sleep() bool {
	p := w.pool
	if w.isStandIn {
		w.slot.noteAsleep(w, true)
		defer w.slot.noteAsleep(w, false)
	} else if w.slot.trimWanted.Swap(false) {
		w.forget()
	}
	if !p.idle.BeginSleep(w.wakeUp) {
		return false
	}
	if (p.hasWork() || w.mustLeaveOrTrim()) && p.idle.CancelSleep(w.wakeUp) {
		return true
	}
	w.holdNothingDuring(func() { <-w.wakeUp })
	return true
}
