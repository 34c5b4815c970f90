package kvstore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/pieces"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/saved"
	"github.com/varflow/varflow/kvstore/internal/server"
	"github.com/varflow/varflow/tensor"
)

// Checkpoint is what a checkpoint of a store has beside its tensors. The fields are those of modelstore.Checkpoint.
type CheckpointInfo struct {
	Iteration int
	// Metadata is saved from worker 0.
	Metadata map[string]string
}

// Save writes what [Store.Snapshot] would return as a sharded checkpoint in Config.Dir, and prunes the folder as
// modelstore.Save does. Each server writes its own shard from its own memory. The checkpoint has the calls that each worker
// has made before Save, and no later one.
//
// Every worker calls it, with the same iteration and keep, and it blocks. All get the same outcome. If ctx ends once the
// workers have met, the save goes on, and later calls wait for it.
func (s *Store) Save(ctx context.Context, info CheckpointInfo, keep int) (path string, err error) {
	if err := recording.Forbid(ctx, "Store.Save"); err != nil {
		return "", err
	}
	if err := s.checkOpen(); err != nil {
		return "", fmt.Errorf("kvstore: Save: %w", err)
	}
	keys, paths := s.sortedKeys(), make(chan string, 1)
	contents := pieces.Contents{Iteration: info.Iteration, Metadata: maps.Clone(info.Metadata)}
	outcome := s.submitJointOp(ctx, "save", readingAll(s.betweenCalls(), keys), func(fault error) error {
		arguments := fmt.Sprintf("iteration %d and keep %d", info.Iteration, keep)
		residuals, err := s.meetForSave(ctx, keys, arguments, fault)
		if err != nil {
			return err
		}
		contents.Pieces = residuals
		asked := s.askDedicatedServers(&protocol.Save{Iteration: contents.Iteration, Keep: keep})
		// In AllReduce mode every rank has all the keys, and one saves them.
		withShares := slices.Contains(s.roles.sharedServers, s.rank) || s.rank == 0 && s.serves()
		path, err := s.server.Save(contents, keep, withShares)
		paths <- path
		_ = asked.await() // The servers have the same outcome.
		return err
	})
	err = s.engine.Wait(ctx, outcome)
	if len(paths) > 0 {
		path = <-paths
	}
	if err != nil {
		return path, fmt.Errorf("kvstore: Save: %w", err)
	}
	return path, nil
}

// meetForSave waits for all workers to have stopped calling, and returns this one's residuals.
//
// The saved residuals of a key have a row for each worker, so all give theirs if any has one. A key for which none has may
// be a table that is too large for a worker.
func (s *Store) meetForSave(ctx context.Context, keys []*key, arguments string, fault error) (residuals []pieces.Piece, err error) {
	m := &meeting{name: "save", offer: agree.Offer{Fault: fault, Step: agree.StepOf(ctx)}}
	if fault != nil {
		return nil, s.meet(m)
	}
	m.offer.Signature = agree.Signature(arguments + " for " + describeKeys(keys))
	hasResidual := make([]uint8, len(keys))
	for i, k := range keys {
		if k.placed.residual.values != nil {
			hasResidual[i] = 1
		}
	}
	m.transfer = func(ctx context.Context, g *collective.Group, _ int) error {
		return g.AllReduce(ctx, tensor.BufferOf(hasResidual), tensor.BufferOf(hasResidual), collective.Max)
	}
	if err := s.meet(m); err != nil {
		return nil, err
	}
	for i, k := range keys {
		if hasResidual[i] == 1 {
			residuals = append(residuals, k.placed.residualPiece())
		}
	}
	return residuals, nil
}

// residualPiece is for an op that no push can run beside.
func (e *entry) residualPiece() pieces.Piece {
	values := e.residual.values
	if values == nil {
		values = make([]float32, e.Len())
	}
	name := saved.ResidualName(saved.NameInFile(e.key.name))
	return pieces.Piece{Name: name, Shape: []int{len(values)}, Joining: pieces.Stacked, Data: tensor.BufferOf(values)}
}

// askDedicatedServers has worker 0 bring in the ranks that make no calls of their own.
func (s *Store) askDedicatedServers(ask protocol.Ask) *pendingAsk {
	if s.rank != 0 || s.cfg.Servers == 0 {
		return s.askAll(nil, ask, nil)
	}
	return s.askAll(s.roles.servers, ask, nil)
}

// LoadLatest is [Store.Restore] of the newest checkpoint in Config.Dir that is whole, which may also be a snapshot that
// modelstore has saved. Each server reads its own shard. damaged has the error of each newer checkpoint. If the folder
// has none at all, err wraps modelstore.ErrNoCheckpoint, and the store is unchanged.
//
// Every worker calls it, and it blocks.
func (s *Store) LoadLatest(ctx context.Context) (info CheckpointInfo, damaged []error, err error) {
	if err := recording.Forbid(ctx, "Store.LoadLatest"); err != nil {
		return CheckpointInfo{}, nil, err
	}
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
	outcome := s.submitJointOp(ctx, "open checkpoint", s.betweenCalls(), func(fault error) error {
		if err := s.meet(&meeting{name: "load", offer: agree.Offer{Fault: fault, Step: agree.StepOf(ctx)}}); err != nil {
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
