package ledger

import (
	"fmt"
	"slices"
	"sync"

	"github.com/varflow/varflow/internal/sched/dep"
)

// keptFailures bounds the memory of a list, and the length of the error that it gives.
const keptFailures = 100

// Failures is the first keptFailures of a set of failures in push order, and a count of the rest.
type Failures struct {
	Kept     []*dep.Failure
	Unlisted int
	latest   *dep.Failure // the last to be counted, so that a chain of skips counts once
}

// add inserts f unless it is there already. It returns the failure that no longer fits, if there is one.
func (fs *Failures) add(f *dep.Failure) (counted *dep.Failure) {
	i, _ := slices.BinarySearchFunc(fs.Kept, f, (*dep.Failure).Compare)
	for ; i < len(fs.Kept) && fs.Kept[i].Compare(f) == 0; i++ {
		if fs.Kept[i] == f {
			return nil
		}
	}
	if f == fs.latest {
		return nil
	}
	fs.Kept = slices.Insert(fs.Kept, i, f)
	if len(fs.Kept) <= keptFailures {
		return nil
	}
	fs.latest = fs.Kept[keptFailures]
	fs.Kept = slices.Delete(fs.Kept, keptFailures, len(fs.Kept))
	fs.Unlisted++
	return fs.latest
}

// Errors returns an error for each failure kept, and one that counts the rest.
func (fs Failures) Errors() []error {
	var errs []error
	for _, f := range fs.Kept {
		errs = append(errs, f.Err)
	}
	if fs.Unlisted > 0 {
		errs = append(errs, fmt.Errorf("%d more ops failed", fs.Unlisted))
	}
	return errs
}

// List is Failures for any number of goroutines. A scope keeps its failures in one. The zero value is empty.
type List struct {
	mu       sync.Mutex
	failures Failures
}

// Add inserts f, unless it is there already.
func (l *List) Add(f *dep.Failure) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failures.add(f)
}

// AddAll inserts what another list has held.
func (l *List) AddAll(fs Failures) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range fs.Kept {
		l.failures.add(f)
	}
	l.failures.Unlisted += fs.Unlisted
}

// Take empties the list.
func (l *List) Take() Failures {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.failures
	l.failures = Failures{}
	return taken
}
