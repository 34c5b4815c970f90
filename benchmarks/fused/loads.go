package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/tensor"
)

// load is a step that averages some tensors in place.
type load struct {
	name    string
	tensors []*tensor.Tensor
	step    func(ctx context.Context) error
	steps   int // in a round
	units   int // by which the time of a step is divided
}

// comparisons lists sets of loads. Each is made when its turn comes, so that its memory burdens no other.
func (r *rank) comparisons() []func() []*load {
	const large = 16 << 20
	return []func() []*load{
		func() []*load { return []*load{r.named(r.fused, r.newLoad("one", 1, 2, 500))} },
		func() []*load {
			return []*load{r.named(r.fused, r.newLoad("many", 200, 1024, 100)), r.grouped(r.newLoad("grouped", 200, 1024, 100))}
		},
		func() []*load {
			return []*load{r.named(r.fused, r.newLoad("large", 1, large, 4)), r.plain(r.newLoad("plain", 1, large, 4))}
		},
		func() []*load { return []*load{r.perName(r.fused, "fused", 5000), r.perName(r.fused, "fused", 50000)} },
		func() []*load {
			return []*load{r.perName(r.unfused, "unfused", 5000), r.perName(r.unfused, "unfused", 50000)}
		},
	}
}

func (r *rank) newLoad(name string, tensors, elements, steps int) *load {
	l := &load{name: name, steps: steps, units: 1}
	for range tensors {
		l.tensors = append(l.tensors, tensor.Wrap(slices.Repeat([]float32{float32(r.group.Rank())}, elements)))
	}
	return l
}

// named makes a call for each tensor.
func (r *rank) named(s *horovod.Session, l *load) *load {
	names := make([]string, len(l.tensors))
	for i := range names {
		names[i] = fmt.Sprint(l.name, " ", i)
	}
	l.step = func(ctx context.Context) error {
		for i, t := range l.tensors {
			s.AllReduce(ctx, names[i], t, t, collective.Average)
		}
		return r.engine.WaitAll(ctx)
	}
	return l
}

func (r *rank) grouped(l *load) *load {
	l.step = func(ctx context.Context) error {
		r.fused.GroupedAllReduce(ctx, l.name, l.tensors, l.tensors, collective.Average)
		return r.engine.WaitAll(ctx)
	}
	return l
}

func (r *rank) plain(l *load) *load {
	b := l.tensors[0].Buffer()
	l.step = func(ctx context.Context) error { return r.group.AllReduce(ctx, b, b, collective.Average) }
	return l
}

// perName gives the time for each of that many tensors of 8 bytes.
func (r *rank) perName(s *horovod.Session, kind string, names int) *load {
	l := r.named(s, r.newLoad(fmt.Sprint(kind, names), names, 2, 50000/names))
	l.units = names
	return l
}

func (l *load) check(ranks int) error {
	for _, t := range l.tensors {
		if got := tensor.Data[float32](t)[t.Len()-1]; got != float32(ranks-1)/2 {
			return fmt.Errorf("%s: the average is %v", l.name, got)
		}
	}
	return nil
}
