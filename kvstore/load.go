package kvstore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/server"
	"github.com/varflow/varflow/tensor"
)

// LoadLatest is [Store.Restore] of the newest checkpoint in Config.Dir that is whole, which may also be a snapshot that
// modelstore has saved. Each server reads its own shard. damaged has the error of each newer checkpoint. If the folder
// has none at all, err wraps modelstore.ErrNoCheckpoint, and the store is unchanged.
//
// Every worker calls it, and it blocks.
func (s *Store) LoadLatest(ctx context.Context) (info CheckpointInfo, damaged []error, err error) {
	if err := recording.Forbid(ctx, "Store.LoadLatest"); err != nil {
		return CheckpointInfo{}, nil, err
	}
	defer s.excludeArchiveCalls(ctx)()
	opened, damaged, err := s.openLatest(ctx)
	if err == nil {
		info = CheckpointInfo{Iteration: opened.Iteration(), Metadata: opened.Metadata()}
		err = s.restore(ctx, checkpointArchive{opened}, nil)
		closed := s.submitJointOp(ctx, "close checkpoint", s.afterCallsSoFar(ctx), func(error) error {
			s.closeCheckpoint()
			return nil
		})
		err = cmp.Or(err, s.engine.Wait(ctx, closed))
	}
	if err != nil {
		return CheckpointInfo{}, damaged, fmt.Errorf("kvstore: LoadLatest: %w", err)
	}
	return info, damaged, nil
}

// openLatest opens a checkpoint on all ranks. It succeeds on all workers or on none, even if ctx ends.
func (s *Store) openLatest(ctx context.Context) (*server.Checkpoint, []error, error) {
	if err := s.checkOpen(); err != nil {
		return nil, nil, err
	}
	// The wait ends with ctx only until this worker has told the others that it goes on.
	waitCtx, stopWaiting := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stopWaiting(nil)
	// This returns false if ctx has ended. Once it has returned true, the caller waits for the outcome whatever ctx does.
	detachFromCtx := context.AfterFunc(ctx, func() { stopWaiting(context.Cause(ctx)) })
	defer detachFromCtx()

	type result struct {
		checkpoint *server.Checkpoint
		damaged    []error
	}
	results := make(chan result, 1)
	outcome := s.submitJointOp(ctx, "open checkpoint", unlessEnded(ctx, s.betweenCalls()), func(fault error) error {
		if err := s.meetBeforeFolder(&meeting{name: "load", offer: agree.Offer{Fault: fault, Step: agree.StepOf(ctx)}}); err != nil {
			return err
		}
		asked := s.askDedicatedServers(&protocol.OpenCheckpoint{})
		checkpoint, damaged, err := s.server.OpenCheckpoint()
		results <- result{checkpoint, damaged}
		_ = asked.await() // The servers have the same outcome.
		if err == nil && !detachFromCtx() {
			err = context.Cause(ctx)
		}
		if err = s.shareOutcome("opened", err); err != nil {
			s.closeCheckpoint()
		}
		return err
	})
	err := s.engine.Wait(waitCtx, outcome)
	var r result
	if len(results) > 0 {
		r = <-results
	}
	return r.checkpoint, r.damaged, err
}

func (s *Store) closeCheckpoint() {
	s.server.CloseCheckpoint()
	_ = s.askDedicatedServers(&protocol.CloseCheckpoint{}).await() // A server that is lost has nothing open.
}

// checkpointArchive is open on every rank, so the servers read the values and the state themselves.
type checkpointArchive struct{ checkpoint *server.Checkpoint }

func (a checkpointArchive) sortedNames() []string {
	return slices.Sorted(maps.Keys(a.checkpoint.Tensors))
}

func (a checkpointArchive) layout(name string) (layout.Layout, bool) {
	l, exists := a.checkpoint.Tensors[name]
	return layout.Layout(l), exists
}

func (a checkpointArchive) read(name string, firstElement int, into tensor.Buffer) error {
	return a.checkpoint.Read(name, firstElement, into)
}

func (a checkpointArchive) origin(name string) origin {
	l, _ := a.layout(name)
	return origin{source: protocol.FromCheckpoint, layout: l, name: name}
}
