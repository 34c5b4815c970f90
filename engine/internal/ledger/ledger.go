package ledger

import (
	"slices"
	"sync"

	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/ops"
)

// searchedErrors bounds the search for failures inside a returned one, which would otherwise make a deep recursion of
// ops quadratic. A failure that lies deeper is at worst returned a second time.
const searchedErrors = 256

// Ledger holds the failures of an engine that no wait has returned yet, for WaitAll and Close.
type Ledger struct {
	graph *dep.Graph

	mu       sync.Mutex
	failures Failures
	// period counts the calls of Take, from 1. A failure that is only counted has the period as its CountedIn, so that a
	// wait that returns it can take it out of the count.
	period uint64
}

// New returns the ledger for the failures of g's ops.
func New(g *dep.Graph) *Ledger { return &Ledger{graph: g, period: 1} }

// Add enters a new failure.
func (l *Ledger) Add(f *dep.Failure) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if counted := l.failures.add(f); counted != nil {
		counted.CountedIn = l.period
	}
}

// Take empties the ledger.
func (l *Ledger) Take() Failures {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.failures
	l.failures = Failures{}
	l.period++
	return taken
}

// Report strikes out f, which a wait is about to return, and the failures inside it.
func (l *Ledger) Report(f *dep.Failure) {
	if f.Reported.Load() || l.strike(f) == 0 {
		return
	}
	// Unwrap is users' code, so it runs with no lock.
	inner := map[error]bool{}
	walkOpErrors(f.Err, func(e *ops.Error) (descend bool) {
		seen := inner[e]
		inner[e] = true
		return !seen && len(inner) < searchedErrors
	})

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, kept := range l.failures.Kept {
		if inner[kept.Err] {
			kept.Reported.Store(true)
		}
	}
	l.dropReportedLocked()
}

// strike takes out f and the failures that it is known to wrap, and returns how many are still kept.
func (l *Ledger) strike(f *dep.Failure) (left int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; f != nil && !f.Reported.Swap(true); f = f.Wraps {
		if l.graph.Made(f) && f.CountedIn == l.period {
			l.failures.Unlisted--
		}
	}
	l.dropReportedLocked()
	return len(l.failures.Kept)
}

func (l *Ledger) dropReportedLocked() {
	l.failures.Kept = slices.DeleteFunc(l.failures.Kept, func(f *dep.Failure) bool { return f.Reported.Load() })
}

// ReportForScope is Report for all that a scope's Wait has taken, and returns that wait's errors.
//
// It leaves out a failure that an inner scope's Wait has returned, if an op has then failed with it. Otherwise ops that
// each fail with the result of a scope around the next would double the error's length at every level.
func (l *Ledger) ReportForScope(fs Failures) []error {
	if len(fs.Kept) == 0 {
		return nil
	}
	wrapped := map[error]bool{}
	for _, f := range fs.Kept {
		walkOpErrors(f.Err, func(e *ops.Error) (descend bool) {
			isOwn := error(e) == f.Err //nolint:errorlint // this asks for the very value
			wrapped[e] = wrapped[e] || !isOwn
			return isOwn
		})
	}
	fs.Kept = slices.DeleteFunc(fs.Kept, func(f *dep.Failure) bool { return wrapped[f.Err] && f.ReportedByScope.Load() })
	for _, f := range fs.Kept {
		f.ReportedByScope.Store(true)
		l.Report(f)
	}
	return fs.Errors()
}

// walkOpErrors calls visit for each *ops.Error in err's tree, and looks inside those for which it returns true.
func walkOpErrors(err error, visit func(*ops.Error) (descend bool)) {
	for err != nil {
		switch e := err.(type) { //nolint:errorlint // this is the walk that errors.As makes, without its early stop
		case *ops.Error:
			if e == nil || !visit(e) {
				return
			}
			err = e.Err
		case interface{ Unwrap() error }:
			err = e.Unwrap()
		case interface{ Unwrap() []error }:
			for _, inner := range e.Unwrap() {
				walkOpErrors(inner, visit)
			}
			return
		default:
			return
		}
	}
}
