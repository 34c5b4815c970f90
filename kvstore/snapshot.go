package kvstore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/internal/stepper"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// residualPrefix begins the names of the workers' residuals in a snapshot.
const residualPrefix = stepper.ReservedPrefix + "residual/"

// StateName is the name in a snapshot of the i-th tensor of the updater's state for key.
func StateName(key string, i int) string { return stepper.StateName(key, i) }

// Snapshot returns all that the store holds: each key's value under its own name, and the updater's state, a learning
// rate that was set and the workers' residuals under names that start with "__kvstore__/". It does not depend on the
// number of servers.
//
// Every worker calls it, and it blocks. Worker 0 gets the tensors, and the others nil.
func (s *Store) Snapshot(ctx context.Context) (map[string]*tensor.Tensor, error) {
	if err := recording.Forbid(ctx, "Store.Snapshot"); err != nil {
		return nil, err
	}
	s.mu.Lock()
	entries, err := maps.Clone(s.entries), s.refusal("")
	s.mu.Unlock()
	if err = cmp.Or(err, s.Barrier(ctx)); err != nil {
		return nil, fmt.Errorf("kvstore: Snapshot: %w", err)
	}
	tensors := map[string]*tensor.Tensor{}
	err = s.inScope(ctx, func(ctx context.Context) {
		var mu sync.Mutex
		for key, e := range entries {
			s.save(ctx, e, func(name string, t *tensor.Tensor) {
				mu.Lock()
				defer mu.Unlock()
				tensors[cmp.Or(name, key)] = t
			})
		}
	})
	if err == nil && s.rank == 0 {
		err = s.saveRate(ctx, tensors)
	}
	// No worker may push again until worker 0 has read everything.
	if err = cmp.Or(err, s.Barrier(ctx)); err != nil {
		return nil, fmt.Errorf("kvstore: Snapshot: %w", err)
	}
	if s.rank != 0 {
		return nil, nil
	}
	return tensors, nil
}

func (c *core) inScope(ctx context.Context, push func(ctx context.Context)) error {
	scoped, scope := c.engine.Scope(ctx)
	push(scoped)
	return scope.Wait(ctx)
}

// save pushes the ops that read one key. They leave out its latest round, whose failure has changed nothing.
func (s *Store) save(ctx context.Context, e *entry, keep func(name string, t *tensor.Tensor)) {
	if e.residual != nil {
		mine, all := tensor.Wrap(e.residual, 1, e.n), new(horovod.Output)
		if s.session == nil {
			keep(residualPrefix+e.key, tensor.Wrap(slices.Clone(e.residual), 1, e.n))
		} else {
			s.session.AllGather(ctx, "residual "+e.key, all, mine)
			s.engine.Push(ctx, ops.Op{Name: "save residual", Run: func(context.Context) error {
				keep(residualPrefix+e.key, all.Tensor())
				return nil
			}}, vars.Read(all))
		}
	}
	if s.rank != 0 {
		return
	}
	s.engine.Push(ctx, ops.Op{Name: "save " + e.key, Async: func(_ context.Context, done callback.Done) {
		value, both := tensor.Zeros(e.dtype, e.shape...), callback.Split(done, 2)
		keep("", value)
		s.callShares(e, kindPull, both[0], func(sh share, _ *message, c *call) { c.into = sh.of(value.Buffer()) })

		saved := &savedState{entry: e, keep: keep}
		s.callShares(e, kindGetState, func(err error) { both[1](cmp.Or(err, saved.err)) }, func(sh share, _ *message, c *call) {
			c.done = func(answer []byte, _ error) { saved.add(sh, answer) }
		})
	}}, vars.Read(s.open), vars.Read(e.home))
}

// Restore is Init of every key of a snapshot, with the updater's state and the residuals that it has for them, and its
// learning rate if it has one. A map of plain weights will do, and so will horovod.State. The numbers of servers and
// workers may differ from those that made the snapshot.
//
// Every worker calls it with the same snapshot, and it blocks.
func (s *Store) Restore(ctx context.Context, snapshot map[string]*tensor.Tensor) error {
	if err := recording.Forbid(ctx, "Store.Restore"); err != nil {
		return err
	}
	// The rate goes first. No worker gets past an Init before the others, so none can then undo a later SetLearningRate.
	unreadable := s.awaitSavedState(ctx, snapshot)
	rateErr := unreadable
	if unreadable == nil {
		rateErr = s.restoreRate(ctx, snapshot)
	}
	err := s.inScope(ctx, func(ctx context.Context) {
		for _, key := range slices.Sorted(maps.Keys(snapshot)) {
			if !strings.HasPrefix(key, stepper.ReservedPrefix) {
				s.Init(ctx, key, snapshot[key])
				s.restoreState(ctx, key, snapshot, unreadable)
			}
		}
	})
	if err = cmp.Or(err, rateErr); err != nil {
		return fmt.Errorf("kvstore: Restore: %w", err)
	}
	return nil
}

// awaitSavedState waits for the ops that are writing a snapshot's state, as there may be if it is horovod.State. It names
// only those tensors to the engine, since ranks in one process may share a snapshot, and a variable serves one engine.
func (s *Store) awaitSavedState(ctx context.Context, snapshot map[string]*tensor.Tensor) error {
	var pending []vars.Ref
	for name, t := range snapshot {
		if t != nil && strings.HasPrefix(name, stepper.ReservedPrefix) && !(*dep.Var)(vars.Of(t)).ReadNow(func() {}) {
			pending = append(pending, t)
		}
	}
	return s.engine.Wait(ctx, pending...)
}

// restoreState fails the key on all workers if the saved state does not fit it, or if unreadable is not nil.
func (s *Store) restoreState(ctx context.Context, key string, snapshot map[string]*tensor.Tensor, unreadable error) {
	e, invalid := s.find(key)
	if invalid != nil {
		return // Init has failed for the same reason
	}
	invalid = unreadable
	var state []*tensor.Tensor
	for t := snapshot[StateName(key, 0)]; t != nil; t = snapshot[StateName(key, len(state))] {
		state = append(state, t)
	}
	remainder := snapshot[stepper.RemainderName(key)]
	if remainder != nil {
		state = append(state, remainder)
	}
	for _, t := range state {
		if t.Len() != e.n && (len(t.Shape()) > 0 || t == remainder) {
			invalid = fmt.Errorf("%w: key %q has %d elements, and its saved state is %v", collective.ErrMismatch, key, e.n, t)
		}
	}
	residuals := snapshot[residualPrefix+key]
	if residuals != nil && (residuals.DType() != tensor.F32 || residuals.Len()%max(e.n, 1) != 0) {
		invalid = fmt.Errorf("%w: key %q has %d elements, and its saved residuals are %v", collective.ErrMismatch, key, e.n, residuals)
	}

	s.engine.Push(ctx, ops.Op{Name: "restore " + key, Invalid: invalid, Async: func(_ context.Context, done callback.Done) {
		// With fewer workers than before, each takes over the residuals of several.
		for from := s.rank * e.n; len(e.residual) > 0 && residuals != nil && from < residuals.Len(); from += s.workers * e.n {
			kernel.Accumulate(tensor.BufferOf(e.residual), residuals.Buffer().Slice(from, from+e.n))
		}
		if state == nil || (s.rank != 0 && s.cfg.Mode != AllReduce) {
			done(nil)
			return
		}
		s.callShares(e, kindSetState, done, func(sh share, _ *message, c *call) {
			for i, t := range state {
				p := pieceOf(t, remainder != nil && i == len(state)-1)
				if p.kind != pieceScalar {
					p.data = sh.of(t.Buffer())
				}
				c.data = appendState(c.data, p)
			}
		})
	}}, vars.Read(s.open), vars.Write(e.home))
	if s.session != nil {
		s.session.Barrier(ctx, "restored "+key, e.home)
	}
}
