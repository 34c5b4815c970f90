package engine

import (
	"fmt"
	"slices"
	"sync"

	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/ops"
)

// keptFailures bounds the memory of a ledger, and the length of the error that it gives.
const keptFailures = 100

// ledger holds the failures that a WaitAll or a Scope.Wait has yet to return: the first keptFailures in push order,
// and a count of the rest.
type ledger struct {
	graph *dep.Graph // set in an engine's own ledger, which forgets the failures that other waits return

	mu       sync.Mutex
	kept     []*dep.Failure
	unlisted int
	latest   *dep.Failure // the last to be counted, so that a chain of skips counts once
	batch    uint64       // counts the calls of take; a failure in unlisted has this plus one as its Batch
}

func (l *ledger) add(f *dep.Failure) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i, _ := slices.BinarySearchFunc(l.kept, f, (*dep.Failure).Compare)
	for ; i < len(l.kept) && l.kept[i].Compare(f) == 0; i++ {
		if l.kept[i] == f {
			return
		}
	}
	if f == l.latest {
		return
	}
	if l.kept = slices.Insert(l.kept, i, f); len(l.kept) > keptFailures {
		l.latest = l.kept[keptFailures]
		l.kept = slices.Delete(l.kept, keptFailures, len(l.kept))
		l.unlisted++
		if l.graph != nil {
			l.latest.Batch = l.batch + 1
		}
	}
}

// report strikes out f, which a wait is about to return, and the failures inside it.
func (l *ledger) report(f *dep.Failure) {
	if f.Reported.Load() {
		return
	}
	var inner []error
	collectOpErrors(f.Err, &inner)

	l.mu.Lock()
	defer l.mu.Unlock()
	for ; f != nil && !f.Reported.Swap(true); f = f.Wraps {
		if l.graph.Made(f) && f.Batch == l.batch+1 {
			l.unlisted--
		}
	}
	l.kept = slices.DeleteFunc(l.kept, func(k *dep.Failure) bool {
		if slices.Contains(inner, k.Err) {
			k.Reported.Store(true)
		}
		return k.Reported.Load()
	})
}

// collectOpErrors lists every *ops.Error in err's tree.
func collectOpErrors(err error, list *[]error) {
	for err != nil {
		switch e := err.(type) { //nolint:errorlint // this is the walk that errors.As makes, without its early stop
		case *ops.Error:
			if e == nil {
				return
			}
			*list, err = append(*list, err), e.Err
		case interface{ Unwrap() error }:
			err = e.Unwrap()
		case interface{ Unwrap() []error }:
			for _, inner := range e.Unwrap() {
				collectOpErrors(inner, list)
			}
			return
		default:
			return
		}
	}
}

// take empties the ledger.
func (l *ledger) take() (kept []*dep.Failure, unlisted int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	kept, unlisted = l.kept, l.unlisted
	l.kept, l.unlisted, l.latest = nil, 0, nil
	l.batch++
	return kept, unlisted
}

// drain empties the ledger and returns its errors.
func (l *ledger) drain() []error { return listFailures(l.take()) }

func listFailures(kept []*dep.Failure, unlisted int) []error {
	var errs []error
	for _, f := range kept {
		errs = append(errs, f.Err)
	}
	if unlisted > 0 {
		errs = append(errs, fmt.Errorf("%d more ops failed", unlisted))
	}
	return errs
}
