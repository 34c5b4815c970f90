package kvstore

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/kvstore/internal/saved"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// StateName is the name in a snapshot of the i-th tensor of the updater's state for key.
func StateName(key string, i int) string { return stepper.StateName(saved.Name(key), i) }

// Snapshot returns all that the store holds: each key's value under its own name, and the updater's state, a learning
// rate that was set and the workers' residuals under names that start with "__kvstore__/". A key that looks like one of
// those names is escaped. A snapshot does not depend on the number of servers.
//
// Every worker calls it, and it blocks. Worker 0 gets the tensors, and the others nil. [Store.Save] is for a store that is
// too large for that. If there are several workers, none may push meanwhile from another goroutine.
func (s *Store) Snapshot(ctx context.Context) (map[string]*tensor.Tensor, error) {
	if err := recording.Forbid(ctx, "Store.Snapshot"); err != nil {
		return nil, err
	}
	defer s.excludeArchiveCalls(ctx)()
	keys, err := s.sortedKeys()
	if err != nil {
		return nil, fmt.Errorf("kvstore: Snapshot: %w", err)
	}
	tensors := snapshot{}
	// With other workers it holds no later call back, since they might be waiting for that before their own Snapshot.
	access := s.betweenCalls()
	if s.workers > 1 {
		access = s.afterCallsSoFar(ctx)
	}
	access = unlessEnded(ctx, readingAll(access, keys))
	outcome := s.submitJointOp(ctx, "snapshot", access, func(fault error) error {
		if err := s.meetForSnapshot(ctx, keys, tensors, fault); err != nil {
			return err
		}
		var err error
		if s.rank == 0 {
			err = s.fetchAll(keys, tensors)
		}
		// No worker may push again until worker 0 has read everything. One whose ctx has ended may have, so it fails the snapshot.
		return s.shareOutcome("end of snapshot", cmp.Or(err, context.Cause(ctx)))
	})
	if err := s.engine.Wait(ctx, outcome); err != nil {
		return nil, fmt.Errorf("kvstore: Snapshot: %w", err)
	}
	if s.rank != 0 {
		return nil, nil
	}
	return tensors, nil
}

// snapshot is tensors by name.
type snapshot map[string]*tensor.Tensor

// readingAll adds the accesses of an op that needs the value of each key. It leaves out their latest rounds, whose failure
// has changed nothing.
func readingAll(access []vars.Access, keys []*key) []vars.Access {
	for _, k := range keys {
		access = append(access, vars.Read(&k.initVar))
	}
	return access
}

// describeKeys returns words that differ if the keys or their layouts do.
func describeKeys(keys []*key) string {
	hash := fnv.New64a()
	for _, k := range keys {
		_, _ = fmt.Fprintf(hash, "%q%v", k.name, k.placed.Layout)
	}
	return fmt.Sprintf("%d keys (hash %016x)", len(keys), hash.Sum64())
}

// meetForSnapshot waits for all workers to have ended their calls, and gives worker 0 their residuals.
func (s *Store) meetForSnapshot(ctx context.Context, keys []*key, into snapshot, fault error) error {
	const noneCompresses, someCompresses = 0, 1
	m := &meeting{name: "snapshot", offer: agree.Offer{Fault: fault, Step: agree.StepOf(ctx), Choice: noneCompresses}}
	if fault != nil {
		return s.meet(m)
	}
	m.offer.Signature = agree.Signature(describeKeys(keys))
	if s.cfg.Compression != (Compression{}) {
		m.offer.Choice = someCompresses
	}
	m.transfer = func(ctx context.Context, g *collective.Group, choice int) error {
		if choice == noneCompresses {
			return nil
		}
		return s.gatherResiduals(ctx, g, keys, into)
	}
	if s.negotiation == nil {
		return m.transfer(ctx, nil, m.offer.Choice)
	}
	return s.meet(m)
}

// gatherResiduals uses g only if there are other workers.
func (s *Store) gatherResiduals(ctx context.Context, g *collective.Group, keys []*key, into snapshot) error {
	for _, k := range keys {
		e := k.placed
		if e.DType != tensor.F32 {
			continue
		}
		n := e.Len()
		if s.rank != 0 {
			mine := make([]float32, n)
			e.residual.copyTo(mine)
			if err := g.Send(ctx, tensor.BufferOf(mine), 0); err != nil {
				return err
			}
			continue
		}
		all := make([]float32, s.workers*n)
		e.residual.copyTo(all)
		for worker := 1; worker < s.workers; worker++ {
			if err := g.Recv(ctx, tensor.BufferOf(all[worker*n:][:n]), worker); err != nil {
				return err
			}
		}
		into[saved.ResidualName(saved.Name(k.name))] = tensor.Wrap(all, s.workers, n)
	}
	return nil
}
