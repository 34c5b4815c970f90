package deadlock

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/engine/internal/goroutine"
	"github.com/varflow/varflow/engine/internal/snapshot"
)

// delay is how long a wait blocks before it is checked. A check reads the whole graph, so most waits should never
// cause one.
const delay = 100 * time.Millisecond

// Wait is a goroutine that is blocked until ops have ended, and may itself be running ops.
//
// It is the goroutine that counts, and not the context: one that an op has started may well wait for that op.
type Wait struct {
	Goal snapshot.Goal
	// Goroutine finds the calls of Do that the wait is inside.
	Goroutine goroutine.ID
	// WorkerOp is the op that the goroutine runs as a worker, or 0.
	WorkerOp uint64
	// Found receives a value if the wait is on a cycle. It must have room for one.
	Found chan struct{}

	// Under the detector's mutex.
	since   time.Time
	ticket  uint64 // tells this wait from a later one in the same memory; 0 once it has been taken out
	place   int
	checked bool
	onCycle bool
}

// Detector keeps an engine's blocked waits, and looks for cycles among them on one timer.
//
// A cycle can form in only two ways: a wait begins, or an op is pushed into a scope that is being awaited. So the timer
// runs only while something of that kind has not been checked, and a wait that stays blocked costs nothing. One check
// covers all waits, and is followed by a rest that is far longer than it took.
type Detector struct {
	snapshot func() *snapshot.Snapshot

	scopeWaits atomic.Int32
	scopeGrew  atomic.Bool

	mu      sync.Mutex
	waits   []*Wait
	tickets uint64
	timer   *time.Timer
	armed   bool // the timer is running, or its function is
	stopped bool
}

// New returns a detector that gets the pending ops from take, which it calls with no lock.
func New(take func() *snapshot.Snapshot) *Detector { return &Detector{snapshot: take} }

// Begin enters a wait that is about to block.
func (d *Detector) Begin(w *Wait) {
	now := time.Now()
	if w.Goal.Scope != nil {
		d.scopeWaits.Add(1)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tickets++
	w.since, w.ticket, w.place, w.checked, w.onCycle = now, d.tickets, len(d.waits), false, false
	d.waits = append(d.waits, w)
	d.armLocked(delay)
}

// End takes a wait out, and tells whether it has been found on a cycle. That is decided for all waits of a cycle at once,
// so the answer does not depend on which of them returns first.
func (d *Detector) End(w *Wait) (deadlocked bool) {
	if w.Goal.Scope != nil {
		d.scopeWaits.Add(-1)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	select {
	case <-w.Found:
	default:
	}
	if !w.onCycle {
		d.removeLocked(w)
	}
	return w.onCycle
}

func (d *Detector) removeLocked(w *Wait) {
	last := len(d.waits) - 1
	moved := d.waits[last]
	moved.place = w.place
	d.waits[w.place] = moved
	d.waits[last] = nil
	d.waits = d.waits[:last]
	w.ticket = 0
}

// NoteScopedPush says that an op has been pushed into a scope.
func (d *Detector) NoteScopedPush() {
	if d.scopeWaits.Load() == 0 || d.scopeGrew.Load() {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.scopeGrew.Store(true)
	d.armLocked(delay)
}

// Stop ends the checks for good.
func (d *Detector) Stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopped = true
	if d.timer != nil {
		d.timer.Stop()
	}
}

func (d *Detector) armLocked(after time.Duration) {
	if d.armed || d.stopped {
		return
	}
	d.armed = true
	if d.timer == nil {
		d.timer = time.AfterFunc(after, d.tick)
	} else {
		d.timer.Reset(after)
	}
}

// candidate is a copy of a wait, which stays valid if that ends during the check.
type candidate struct {
	Wait
	original *Wait
}

func (d *Detector) tick() {
	start := time.Now()
	var cycles []candidate
	if due := d.takeDue(start); len(due) > 0 {
		s := d.snapshot()
		cycles = onCycles(s, d.stillBlocked(due))
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range cycles {
		if c.original.ticket == c.ticket {
			d.removeLocked(c.original)
			c.original.onCycle = true
			c.Found <- struct{}{}
		}
	}
	d.armed = false
	if d.scopeGrew.Load() || slices.ContainsFunc(d.waits, func(w *Wait) bool { return !w.checked }) {
		d.armLocked(max(delay, snapshot.RestAfter(start)))
	}
}

// takeDue returns the waits that have lasted for delay, unless nothing has happened to them since the last check.
func (d *Detector) takeDue(now time.Time) (due []candidate) {
	d.mu.Lock()
	defer d.mu.Unlock()
	isDue := func(w *Wait) bool { return now.Sub(w.since) >= delay }
	isNew := func(w *Wait) bool { return !w.checked && isDue(w) }
	if !d.scopeGrew.Swap(false) && !slices.ContainsFunc(d.waits, isNew) {
		return nil
	}
	for _, w := range d.waits {
		if isDue(w) {
			w.checked = true
			c := candidate{*w, w}
			c.Goal.Writers = slices.Clone(w.Goal.Writers)
			due = append(due, c)
		}
	}
	return due
}

// stillBlocked drops the waits that have ended. The rest were blocked all through the snapshot, so their ops cannot have
// ended during it, nor any op that waits for one of those. A cycle in the snapshot is therefore a real one.
func (d *Detector) stillBlocked(waits []candidate) []candidate {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.DeleteFunc(waits, func(c candidate) bool { return c.original.ticket != c.ticket })
}
