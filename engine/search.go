package engine

import (
	"runtime"
	"unsafe"

	"github.com/varflow/varflow/internal/cpu"
	"github.com/varflow/varflow/internal/runq"
)

const (
	// fairTurns is how many ops a worker runs from its own chain and queue before it lets other work in.
	fairTurns = 32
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
)

// choose returns the op to run next, which is usually the successor that the last one made ready. It blocks until
// there is one, and returns nil when the pool has stopped.
func (w *worker) choose(next *record) *record {
	p := w.pool
	w.turns++
	if next != nil && next.rank() < p.ranked.Top() {
		w.postpone(next)
		next = nil
	}
	if w.turns%fairTurns == 0 {
		if other := w.fairTurn(next); other != nil {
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
		next = w.search()
	}
	return next
}

func (w *worker) postpone(r *record) {
	if w.standIn || r.has(flagPriority) {
		w.pool.add(r)
	} else {
		w.seat.local.Push(r)
	}
	w.pool.notify()
}

// fairTurn returns an op that has waited and ranks with next, from each queue in rotation.
func (w *worker) fairTurn(next *record) *record {
	p := w.pool
	if next != nil && next.rank() > 0 {
		return p.ranked.Pop(next.rank())
	}
	if p.ranked.Top() > 0 {
		return nil
	}
	const sources = 4
	for i := range uint32(sources) {
		var r *record
		switch (w.turns/fairTurns + i) % sources {
		case 0:
			r = w.seat.local.Pop()
		case 1:
			r = p.inject.Pop()
		case 2:
			r = p.inbox.Pop()
		default:
			r = w.nextVictim().local.Pop()
		}
		if r != nil {
			return r
		}
	}
	return nil
}

func (w *worker) nextVictim() *seat {
	if w.victim++; w.victim == len(w.pool.seats) {
		w.victim = 0
	}
	return w.pool.seats[w.victim]
}

// poll looks at every queue once, in the order of priority and then of nearness.
func (w *worker) poll() *record {
	p := w.pool
	if r := p.ranked.Pop(1); r != nil {
		return r
	}
	if r := w.seat.local.Pop(); r != nil {
		return r
	}
	if r := w.take(&p.inbox, len(p.seats)); r != nil {
		return r
	}
	if r := w.take(&p.inject, len(p.seats)); r != nil {
		return r
	}
	for range p.seats {
		if r := w.take(&w.nextVictim().local, 2); r != nil {
			return r
		}
	}
	return p.ranked.Pop(runq.Lowest)
}

// take returns the oldest op of q, and moves the rest of one share in shares to the worker's own queue.
func (w *worker) take(q *runq.Ring[record], shares int) *record {
	if n := q.Len(); n == 0 {
		return nil
	} else if n <= shares || w.standIn {
		return q.Pop()
	}
	var taken [takeAtOnce]*record
	n := q.Take(taken[:], shares)
	if n == 0 {
		return nil
	}
	if n > 1 {
		for _, r := range taken[1:n] {
			cpu.Prefetch(unsafe.Pointer(r))
			w.seat.local.Stage(r)
		}
		w.seat.local.Publish()
		w.pool.notify()
	}
	return taken[0]
}

// search looks for an op for a while, and then sleeps until there may be one.
func (w *worker) search() *record {
	e, p := w.engine, w.pool
	w.woke = e.checkIdle() || w.woke
	spin := p.change(oneSearcher)&searchers <= maxSearchers && e.multicore
	for {
		var r *record
		if spin {
			r = w.spin()
		}
		if r == nil {
			if !p.sleep(w) {
				return nil
			}
			r = w.poll()
		}
		if r != nil {
			p.found()
			return r
		}
	}
}

func (w *worker) spin() *record {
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
				if r := w.poll(); r != nil {
					return r
				}
			}
		}
		if r := w.poll(); r != nil || w.pool.stopped() {
			return r
		}
	}
	return nil
}
