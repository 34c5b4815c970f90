package callback

import (
	"errors"
	"fmt"
	"sync"
)

// Split divides done into n parts. Once every part has been called, done is called with the parts' errors, joined
// in the order of the parts. A failed part does not end the work early, since the others may still be using its data.
//
// With n = 0, Split calls done at once. It panics if n is negative.
func Split(done Done, n int) []Done {
	if n < 0 {
		panic(fmt.Sprintf("callback: Split into %d parts", n))
	}
	if n == 0 {
		done(nil)
		return nil
	}
	s := &split{done: done, left: n, called: make([]bool, n), errs: make([]error, n)}
	parts := make([]Done, n)
	for i := range parts {
		parts[i] = func(err error) {
			if s.note(i, err) {
				s.done(s.outcome())
			}
		}
	}
	return parts
}

type split struct {
	done   Done
	mu     sync.Mutex
	left   int
	called []bool
	errs   []error
}

// note records the outcome of part i, and tells whether it was the last one missing.
func (s *split) note(i int, err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.called[i] {
		return false
	}
	s.called[i], s.errs[i] = true, err
	s.left--
	return s.left == 0
}

func (s *split) outcome() error {
	var failed []error
	for _, err := range s.errs {
		if err != nil {
			failed = append(failed, err)
		}
	}
	if len(failed) == 1 {
		return failed[0]
	}
	return errors.Join(failed...)
}
