package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// A tensor repeats a pattern, so the oracle can follow every rank's tensors at little cost. Its length is a prime, so
// that data in the wrong place shows.
type pattern [13]float32

// cell is what a tensor holds once the steps so far have run.
type cell struct {
	pattern
	failed bool
}

// family is tensors of one length, and their key in the store.
type family struct {
	key     string
	tensors [3]*tensor.Tensor
	cells   [3][]cell // by tensor and rank
	stored  pattern
	spoiled []bool // by rank: a pull would fail
}

func newFamily(n, ranks int) *family {
	f := &family{key: fmt.Sprint("length ", n), spoiled: make([]bool, ranks)}
	for i := range f.tensors {
		f.tensors[i], f.cells[i] = tensor.New[float32](n), make([]cell, ranks)
	}
	return f
}

func (p pattern) with(q pattern, combine func(a, b float32) float32) pattern {
	for i := range p {
		p[i] = combine(p[i], q[i])
	}
	return p
}

func add(a, b float32) float32 { return a + b }

func larger(a, b float32) float32 { return max(a, b) }

// blend depends on the order of its uses. The conversion keeps a compiler from fusing.
func blend(old, x float32) float32 { return float32(old/2) + x }

// reduce combines the cells in rank order.
func reduce(cells []cell, combine func(a, b float32) float32) cell {
	all := cells[0]
	for _, c := range cells[1:] {
		all = cell{all.with(c.pattern, combine), all.failed || c.failed}
	}
	return all
}

// overwrite gives c the result of an op. One that fails leaves the data as it was.
func (c *cell) overwrite(result cell) {
	if c.failed = result.failed; !c.failed {
		c.pattern = result.pattern
	}
}

func (p *pattern) fill(data []float32) {
	for n := copy(data, p[:]); n < len(data); n *= 2 {
		copy(data[n:], data[:n])
	}
}

func (p *pattern) check(data []float32) error {
	for from := 0; from < len(data); from += len(p) {
		if got := data[from:min(from+len(p), len(data))]; !slices.Equal(got, p[:len(got)]) {
			return fmt.Errorf("wrong value: the elements from %d of %d are %v, not %v", from, len(data), got, p[:len(got)])
		}
	}
	return nil
}

// errPlanted is the cause of every failure that the program itself asks for.
var errPlanted = errors.New("planted failure")

func init() { collective.RegisterError(errPlanted) }

func isBreakdown(err error) bool {
	return errors.Is(err, collective.ErrRankLost) || errors.Is(err, collective.ErrAborted)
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

// expect pushes an op that checks v in its turn, so checking holds nothing else up.
func (s *stack) expect(ctx context.Context, what string, v vars.Ref, failed bool, check func() error) {
	s.checks++
	what = fmt.Sprintf("check %d, after %s", s.checks, what)
	s.engine.Push(ctx, ops.Op{Name: what, Always: true, Run: func(ctx context.Context) error {
		if s.judge(what, ops.InputErr(ctx), failed); ops.InputErr(ctx) == nil && !failed {
			s.violate(what, check())
		}
		return nil
	}}, vars.Read(v))
}
