package kvstore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/saved"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Restore is Init of every key of a snapshot, with the updater's state and the residuals that it has for them, and its
// learning rate if it has one. A map of plain weights will do, and so will horovod.State. The numbers of servers and
// workers may differ from those that made the snapshot.
//
// Every worker calls it with the same snapshot, and it blocks.
func (s *Store) Restore(ctx context.Context, snapshot map[string]*tensor.Tensor) error {
	if err := recording.Forbid(ctx, "Store.Restore"); err != nil {
		return err
	}
	defer s.excludeArchiveCalls(ctx)()
	unreadable := s.awaitSavedState(ctx, snapshot)
	if unreadable == nil {
		snapshot, unreadable = s.withRateOnHost(snapshot)
	}
	if err := s.restore(ctx, snapshotArchive{s.core, snapshot}, unreadable); err != nil {
		return fmt.Errorf("kvstore: Restore: %w", err)
	}
	return nil
}

// awaitSavedState waits for the ops that are writing a snapshot's state, as there may be if it is horovod.State. It names
// only those tensors to the engine, since ranks in one process may share a snapshot, and a variable serves one engine.
func (s *Store) awaitSavedState(ctx context.Context, tensors snapshot) error {
	var pending []vars.Ref
	for name, t := range tensors {
		if _, isValue := saved.Key(name); t != nil && !isValue && !isSettled(t) {
			pending = append(pending, t)
		}
	}
	return s.engine.Wait(ctx, pending...)
}

// withRateOnHost copies a rate that is on a device before anything is restored. A fault in that copy then fails all workers,
// where it would otherwise leave one of them with another rate.
func (s *Store) withRateOnHost(tensors snapshot) (snapshot, error) {
	rate := tensors[stepper.RateName]
	if !staging.AnyOnDevice(rate) {
		return tensors, nil
	}
	onHost, err := staging.TensorToHost(s.copyContext, rate)
	if err != nil {
		return tensors, err
	}
	tensors = maps.Clone(tensors)
	tensors[stepper.RateName] = onHost
	return tensors, nil
}

// archive is a snapshot or a checkpoint.
type archive interface {
	sortedNames() []string
	layout(name string) (l layout.Layout, exists bool)
	read(name string, firstElement int, into tensor.Buffer) error
	// origin is for the Init of the value with some name.
	origin(name string) origin
}

// restore inits each key of an archive. If unreadable is not nil, they fail with that on all workers.
func (s *Store) restore(ctx context.Context, from archive, unreadable error) error {
	// Every worker sets the rate. The Inits then act as a barrier, so a slow worker cannot overwrite a rate that another sets
	// after its Restore has returned.
	rateErr := unreadable
	if unreadable == nil {
		rateErr = s.restoreRate(ctx, from)
	}
	scoped, scope := s.engine.Scope(ctx)
	for _, name := range from.sortedNames() {
		key, isValue := saved.Key(name)
		if !isValue {
			continue
		}
		o := from.origin(name)
		o.addResiduals(from, saved.ResidualName(name))
		if o.invalid != nil {
			o.invalid = fmt.Errorf("key %q: %w", key, o.invalid)
		}
		o.invalid = cmp.Or(o.invalid, unreadable)
		s.initFrom(scoped, key, o)
	}
	return cmp.Or(scope.Wait(ctx), rateErr)
}

func (from *origin) addResiduals(a archive, name string) {
	residuals, exist := a.layout(name)
	elements := from.layout.Len()
	switch {
	case !exist:
	case residuals.DType != tensor.F32 || residuals.Len()%max(elements, 1) != 0:
		from.invalid = fmt.Errorf("%w: it has %d elements, and its saved residuals are %v", collective.ErrMismatch, elements, residuals)
	case elements > 0:
		from.residuals = &savedResiduals{residuals, func(first int, into tensor.Buffer) error { return a.read(name, first, into) }}
	}
}

// snapshotArchive has its tensors on every worker.
type snapshotArchive struct {
	core    *core
	tensors snapshot
}

func (a snapshotArchive) sortedNames() []string { return slices.Sorted(maps.Keys(a.tensors)) }

func (a snapshotArchive) layout(name string) (layout.Layout, bool) {
	return layout.Of(a.tensors[name]), a.has(name)
}

func (a snapshotArchive) has(name string) bool { return a.tensors[name] != nil }

func (a snapshotArchive) read(name string, firstElement int, into tensor.Buffer) error {
	return staging.Copy(a.core.copyContext, into, a.tensors[name].Buffer().Slice(firstElement, firstElement+into.Len()))
}

func (a snapshotArchive) origin(name string) origin {
	o := a.core.originOf(a.tensors[name])
	o.state = new(savedState)
	o.onDevice = o.onDevice || staging.AnyOnDevice(a.tensors[saved.ResidualName(name)])
	names, hasRemainder := saved.StateNames(name, a.has)
	for i, name := range names {
		t := a.tensors[name]
		kind, err := saved.KindOf(layout.Of(t), hasRemainder && i == len(names)-1, o.layout.Len())
		o.invalid = cmp.Or(o.invalid, err)
		*o.state = append(*o.state, savedTensor{kind, t.Buffer()})
		o.onDevice = o.onDevice || t.OnDevice()
	}
	return o
}

// savedState is what a snapshot has of the updater's state for a key. It may be nothing.
type savedState []savedTensor

type savedTensor struct {
	kind saved.Kind
	data tensor.Buffer
}

// download puts host copies in the place of the tensors that are on a device.
func (s *savedState) download(ctx context.Context) error {
	for i, t := range *s {
		onHost, err := staging.ToHost(ctx, t.data)
		if err != nil {
			return err
		}
		(*s)[i].data = onHost
	}
	return nil
}

// encode returns the body of a SetState for a share.
func (s *savedState) encode(share layout.Span) (body []byte) {
	for _, t := range *s {
		body = saved.AppendState(body, saved.State{Kind: t.kind, DType: t.data.DType(), Data: t.kind.Span(share).Of(t.data).Bytes()})
	}
	return body
}
