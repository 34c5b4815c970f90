package engine

import "github.com/varflow/varflow/internal/sched/dep"

// watch is a wait for one variable. It hangs in a list on the task of the variable's last writer, under that task's mutex.
// The task's finisher copies the variable's failure into it, and wakes the waiter after its last watch.
type watch struct {
	v      *dep.Var
	waiter *waiter
	writer *taskSync // nil if there was no write to wait for

	next *watch
	link **watch // what points at this watch; nil once it is off the list

	failure *dep.Failure
	wrong   error
}

// attach hangs w's watches on their writers. It returns the last of those in push order, or 0 if w will not be woken.
func (e *Engine) attach(w *waiter) (last uint64) {
	w.left.Store(int32(len(w.watches)))
	var settled int32
	e.deps.Lock()
	for i := range w.watches {
		if !e.attachLocked(&w.watches[i]) {
			settled++
			continue
		}
		writer := w.watches[i].v.Writer()
		w.goal.Writers = append(w.goal.Writers, writer)
		last = max(last, writer.Seq)
	}
	e.deps.Unlock()
	if settled > 0 && w.left.Add(-settled) == 0 {
		return 0
	}
	return last
}

// attachLocked returns false if there is nothing to wait for, and then fills in the result itself.
func (e *Engine) attachLocked(wt *watch) bool {
	if wt.v == nil || !e.deps.Claim(wt.v) {
		wt.wrong = e.whyUnusable(wt.v)
		return false
	}
	if wt.v.FreedLocked() {
		wt.wrong = e.whyUnusable(wt.v)
	}
	if n := e.deps.Pending(wt.v.Writer()); n != nil {
		s := taskOf(n).sync()
		s.mu.Lock()
		defer s.mu.Unlock()
		if n.Watch() {
			wt.writer, wt.next, wt.link = s, s.watches, &s.watches
			if wt.next != nil {
				wt.next.link = &wt.next
			}
			s.watches = wt
			return true
		}
	}
	wt.failure = wt.v.Failure()
	return false
}

// detach takes back the watches that have not ended, and tells whether there were any.
func (w *waiter) detach() (pending bool) {
	for i := range w.watches {
		wt := &w.watches[i]
		if wt.writer == nil {
			continue
		}
		wt.writer.mu.Lock()
		if wt.link != nil {
			pending = true
			*wt.link = wt.next
			if wt.next != nil {
				wt.next.link = wt.link
			}
		}
		wt.writer.mu.Unlock()
	}
	return pending
}

// endWatched ends the node of a task that may have watches. They read their variables first, since once the node has
// ended the next writer may start.
func (t *task) endWatched() (successors int, woke bool) {
	s := t.sync()
	s.mu.Lock()
	defer s.mu.Unlock()
	for wt := s.watches; wt != nil; wt = wt.next {
		wt.failure, wt.link = wt.v.Failure(), nil
	}
	successors = t.End()
	for wt := s.watches; wt != nil; {
		w := wt.waiter
		wt = wt.next // A waiter that is woken reuses its watches at once.
		if w.left.Add(-1) == 0 {
			woke = w.Wake() || woke
		}
	}
	s.watches = nil
	return successors, woke
}
