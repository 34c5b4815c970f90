package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

var (
	// errPlanted is the cause of every failure that the program itself asks for.
	errPlanted = errors.New("planted failure")
	// errDevice is the cause of a device's fault or loss, which comes at a moment that the oracle does not know.
	errDevice = errors.New("the device has broken")
)

func init() {
	collective.RegisterError(errPlanted)
	collective.RegisterError(errDevice)
}

func isBreakdown(err error) bool {
	return errors.Is(err, collective.ErrRankLost) || errors.Is(err, collective.ErrAborted) || errors.Is(err, errDevice)
}

// judge compares the failure that something met with whether it should have met one.
func (s *stack) judge(what string, err error, planted bool) {
	switch {
	case s.fragile && isBreakdown(err):
		s.breakdown.CompareAndSwap(nil, &err)
	case err == nil && planted:
		s.violate(what, errors.New("a failure was lost"))
	case err != nil && (!planted || !errors.Is(err, errPlanted)):
		s.violate(what, fmt.Errorf("wrong error: %w", err))
	}
}

func (s *stack) violate(what string, err error) {
	if err != nil {
		s.violation.CompareAndSwap(nil, new(fmt.Errorf("%s: %w", what, err)))
	}
}

func (s *stack) firstViolation() error {
	if violation := s.violation.Load(); violation != nil {
		return *violation
	}
	return nil
}

// expectation is what the oracle says of a result on this rank.
type expectation struct {
	failed    bool
	stretches []stretch
	replayed  bool
}

// check compares a result with the oracle in its turn, so checking holds nothing else up. If it is recorded, the replays
// may be pushed far ahead of their ops, so the expectations wait in a queue.
type check struct {
	*stack
	feature feature // is empty if the check counts for nothing
	what    string
	result  func() *tensor.Tensor

	order    vars.Var // keeps the ops in the order of the queue
	mu       sync.Mutex
	expected []expectation
}

// expect returns an action that checks the result which v guards.
func (s *stack) expect(f feature, what string, v vars.Ref, result func() *tensor.Tensor, want func() expectation) action {
	c := &check{stack: s, feature: f, what: fmt.Sprintf("step %d, %s of %s", s.steps, f, what), result: result}
	return action{
		predict: func() { c.enqueue(want()) },
		push: func(ctx context.Context) {
			s.engine.Push(ctx, ops.Op{Name: c.what, Always: true, Run: c.run}, vars.Read(v), vars.Overwrite(&c.order))
		},
	}
}

// expectDst returns an action that checks a move's dst.
func (s *stack) expectDst(f feature, m move) action {
	dst := m.tensors[m.dst]
	return s.expect(f, m.key, dst, func() *tensor.Tensor { return dst }, func() expectation {
		want := m.cells[m.dst][s.rank]
		return expectation{failed: want.failed, stretches: []stretch{{want.pattern, m.elements()}}}
	})
}

func (c *check) enqueue(want expectation) {
	c.mu.Lock()
	defer c.mu.Unlock()
	want.replayed = c.replaying
	c.expected = append(c.expected, want)
}

func (c *check) dequeue() expectation {
	c.mu.Lock()
	defer c.mu.Unlock()
	want := c.expected[0]
	c.expected = c.expected[1:]
	return want
}

func (c *check) run(ctx context.Context) error {
	want, err := c.dequeue(), ops.InputErr(ctx)
	var data []float32
	if err == nil && !want.failed {
		data, err = c.device.elements(c.result())
	}
	c.judge(c.what, err, want.failed)
	switch {
	case err == nil && !want.failed:
		c.violate(c.what, checkStretches(data, want.stretches))
		c.count(map[column]bool{values: true, onDevice: c.result().OnDevice(), replayed: want.replayed, withFaults: c.hasFaults})
	case errors.Is(err, errPlanted):
		c.count(map[column]bool{failures: true})
	}
	return nil
}

func (c *check) count(in map[column]bool) {
	if c.feature != "" {
		c.reporter.countCheck(c.feature, in)
	}
}
