package specimens

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/varflow/varflow/collective/backend"
)

// splitFaults leave the first group correct for as long as it is not split.
var splitFaults = []fault{{
	name: "abort-reaches-splits", base: inMemory,
	text: "Abort also aborts the group's splits, although a group and its splits are independent.",
	patch: func(e *end) {
		next, children := e.abort, trackSplits(e)
		e.abort = func(cause error) {
			next(cause)
			for _, child := range children() {
				child.Abort(cause)
			}
		}
	},
}, {
	name: "abort-reaches-parent", base: overTCP,
	text: "Aborting a split also aborts its parent, although a group and its splits are independent.",
	patch: func(e *end) {
		e.adopt = func(_ context.Context, child *end) {
			next := child.abort
			child.abort = func(cause error) {
				next(cause)
				e.Abort(cause)
			}
		}
	},
}, {
	name: "close-reaches-splits", base: overTCP,
	text: "Close takes down the connections that the group's splits share, although its splits must stay open.",
	patch: func(e *end) {
		next, children := e.close, trackSplits(e)
		e.close = func(cause error) error {
			for _, child := range children() {
				_ = child.Close(cause) // The transport's Close does not fail.
			}
			return next(cause)
		}
	},
}, {
	name: "nested-close-reaches-parent", base: inMemory,
	text: "A split of a split takes no reference to what they share, so closing it closes its parent, " +
		"although the two are independent.",
	patch: func(e *end) {
		if e.depth == 0 {
			return
		}
		e.adopt = func(_ context.Context, child *end) {
			next := child.close
			child.close = func(cause error) error { return errors.Join(next(cause), e.transport.Close(cause)) }
		}
	},
}, {
	name: "nested-split-loses-order", base: inMemory,
	text: "A split of a split translates its ranks through a set, and so sorts them, " +
		"although they come in their new order.",
	patch: func(e *end) {
		if e.depth == 0 {
			return
		}
		e.split = func(ctx context.Context, ranks []int) (backend.Backend, error) {
			return e.transport.Split(ctx, slices.Sorted(slices.Values(ranks)))
		}
	},
}, {
	name: "split-averages-by-parent-size", base: inMemoryNative,
	text: "A split's Average of float32 divides by the parent's size, " +
		"although it must divide by the number of its ranks.",
	patch: func(e *end) {
		e.adopt = func(_ context.Context, child *end) {
			reducing(backend.Average, func(xs []float32) float32 { return sum(xs) / float32(e.Size()) })(child)
		}
	},
}, {
	name: "split-forgets-rank-order", base: reversing,
	text: "A split does not inherit RankOrder, so it adds in another order, although the job has asked for none to.",
	patch: func(e *end) {
		e.adopt = func(_ context.Context, child *end) { child.job.RankOrder = false }
	},
}, {
	name: "split-miscounts-outsiders", base: overTCP,
	text: "A rank that joins no group does not count the call, so its next split has the wrong id, " +
		"although any rank may pass nil.",
	patch: func(e *end) {
		var id byte
		e.split = func(ctx context.Context, ranks []int) (backend.Backend, error) {
			child, err := e.transport.Split(ctx, ranks)
			if err != nil || child == nil {
				return nil, err
			}
			id++
			ids, err := backend.SwapThrough(child)(ctx, []byte{id})
			if err == nil && slices.ContainsFunc(ids, func(theirs []byte) bool { return theirs[0] != id }) {
				err = errors.New("a peer belongs to another group")
			}
			if err != nil {
				return nil, errors.Join(err, child.Close(err))
			}
			return child, nil
		}
	},
}, {
	name: "split-reuses-open-twin", base: inMemory,
	text: "Split hands out an open group of the same ranks again, lanes and all, although it must make a new group.",
	patch: func(e *end) {
		var cache sync.Map
		e.split = func(ctx context.Context, ranks []int) (backend.Backend, error) {
			key := fmt.Sprint(ranks)
			if twin, ok := cache.Load(key); ok {
				return twin.(backend.Backend), nil
			}
			child, err := e.transport.Split(ctx, ranks)
			if child != nil {
				cache.Store(key, child)
			}
			return child, err
		}
		e.adopt = func(_ context.Context, child *end) {
			next := child.close
			child.close = func(cause error) error {
				for key := range cache.Range {
					cache.CompareAndDelete(key, child.transport)
				}
				return next(cause)
			}
		}
	},
}}

// trackSplits returns a function that lists e's open splits.
func trackSplits(e *end) func() []*end {
	var open sync.Map
	e.adopt = func(_ context.Context, child *end) {
		open.Store(child, nil)
		next := child.close
		child.close = func(cause error) error {
			open.Delete(child)
			return next(cause)
		}
	}
	return func() (children []*end) {
		for child := range open.Range {
			children = append(children, child.(*end))
		}
		return children
	}
}
