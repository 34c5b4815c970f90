package kvstore

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/kvstore/internal/pieces"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/saved"
	"github.com/varflow/varflow/tensor"
)

// Save writes what [Store.Snapshot] would return as a sharded checkpoint in Config.Dir, and prunes the folder as
// modelstore.Save does. Each server writes its own shard from its own memory. The checkpoint has the calls that each worker
// has made before Save, and no later one.
//
// Every worker calls it, with the same iteration and keep, and it blocks. All get the same outcome, except that a
// worker returns as soon as its ctx ends. The save may then still go ahead, and the worker's later calls wait for it.
func (s *Store) Save(ctx context.Context, info CheckpointInfo, keep int) (path string, err error) {
	if err := recording.Forbid(ctx, "Store.Save"); err != nil {
		return "", err
	}
	defer s.excludeArchiveCalls(ctx)()
	keys, err := s.sortedKeys()
	if err != nil {
		return "", fmt.Errorf("kvstore: Save: %w", err)
	}
	paths := make(chan string, 1)
	contents := pieces.Contents{Iteration: info.Iteration, Metadata: maps.Clone(info.Metadata)}
	access := unlessEnded(ctx, readingAll(s.betweenCalls(), keys))
	outcome := s.submitJointOp(ctx, "save", access, func(fault error) error {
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
		return nil, s.meetBeforeFolder(m)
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
	if err := s.meetBeforeFolder(m); err != nil {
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
