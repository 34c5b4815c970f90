package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/vars"
)

// watch is a wait for one variable. It hangs on the record of the variable's last writer, under that record's mu.
type watch struct {
	v       *dep.Var
	waiter  *waiter
	writer  *record
	seq     uint64
	next    *watch
	failure *dep.Failure
	wrong   error
}

// Wait blocks until the writes to v pushed so far have ended, and returns the errors that the variables then hold,
// joined in push order. It clears none of them.
//
// If ctx ends first, the error wraps that of ctx and names the ops that hold the wait up.
func (e *Engine) Wait(ctx context.Context, v ...vars.Ref) error {
	if err := recording.Refuse(ctx, "Wait"); err != nil {
		return err
	}
	w := e.newWaiter()
	defer e.putWaiter(w)
	for _, ref := range v {
		v := (*dep.Var)(vars.Of(ref))
		if v != nil && v.Foreign(&e.graph) {
			v.Disown()
		}
		w.watches = append(w.watches, watch{v: v, waiter: w})
	}
	if last := e.attach(w); last != 0 {
		b := blockage{from: e.frameOf(ctx), abort: e.abandoned, awaited: goal{watches: w.watches}}
		e.serial.suspend(b.from, last)
		err := e.block(ctx, w, &b)
		e.serial.resume(b.from, last)
		if err != nil && w.detach() {
			return e.gaveUp(err, b.awaited)
		}
	}
	return e.harvest(w.watches)
}

// attach hangs w's watches on their writers. It returns the last of those in push order, or 0 if w will not be woken.
func (e *Engine) attach(w *waiter) (last uint64) {
	w.left.Store(int32(len(w.watches)))
	var settled int32
	e.graph.Lock()
	for i := range w.watches {
		if e.attachOne(&w.watches[i]) {
			last = max(last, w.watches[i].seq)
		} else {
			settled++
		}
	}
	e.graph.Unlock()
	if settled > 0 && w.left.Add(-settled) == 0 {
		return 0
	}
	return last
}

func (e *Engine) attachOne(t *watch) bool {
	if t.v == nil || !e.graph.Claim(t.v) {
		t.wrong = e.whyUnusable(t.v)
		return false
	}
	if t.v.Freed() {
		t.wrong = e.whyUnusable(t.v)
	}
	if n := t.v.Writer(); n != nil {
		r := recordOf(n)
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.Watch() {
			t.writer, t.seq, t.next, r.watches = r, r.Seq(), r.watches, t
			return true
		}
	}
	t.failure = t.v.Failure()
	return false
}

// detach takes back the watches that have not ended, and tells whether there were any.
func (w *waiter) detach() (pending bool) {
	for i := range w.watches {
		t := &w.watches[i]
		if t.writer == nil {
			continue
		}
		t.writer.mu.Lock()
		for link := &t.writer.watches; *link != nil; link = &(*link).next {
			if *link == t {
				*link, pending = t.next, true
				break
			}
		}
		t.writer.mu.Unlock()
	}
	return pending
}

// endWatched ends a record that has watches. They read their variables first, since once the record has ended the
// next writer may start.
func (r *record) endWatched() (successors int, woke bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for t := r.watches; t != nil; t = t.next {
		t.failure = t.v.Failure()
	}
	successors = r.End()
	for t := r.watches; t != nil; {
		w := t.waiter
		t = t.next
		if w.left.Add(-1) == 0 {
			woke = w.rouse() || woke
		}
	}
	r.watches = nil
	return successors, woke
}

// harvest joins the errors that watches found, and marks them as reported.
func (e *Engine) harvest(watches []watch) error {
	var errs []error
	var failures []*dep.Failure
	for i := range watches {
		if t := &watches[i]; t.wrong != nil {
			errs = append(errs, fmt.Errorf("wait: %w", t.wrong))
		} else if t.failure != nil {
			failures = append(failures, t.failure)
		}
	}
	if errs == nil && failures == nil {
		return nil
	}
	slices.SortFunc(failures, (*dep.Failure).Compare)
	for _, f := range slices.Compact(failures) {
		e.ledger.report(f)
		errs = append(errs, f.Err)
	}
	return join(errs)
}
