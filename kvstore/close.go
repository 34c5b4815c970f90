package kvstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/varflow/varflow/internal/sched/recording"
)

// Close waits for this rank's calls, refuses later ones, and goes on serving its shard until all workers have closed or
// died. So ranks may close in any order. The errors of the calls stay with the engine.
//
// If ctx ends first, the rank leaves at once, and the keys that it holds are lost to the others. It then waits only for the
// calls of the updater and of commands that are running, whose context it ends.
func (s *Store) Close(ctx context.Context) error {
	if err := recording.Forbid(ctx, "Store.Close"); err != nil {
		return err
	}
	s.mu.Lock()
	again := s.closed
	s.closed, s.keys = true, nil
	s.mu.Unlock()
	if again {
		return nil
	}

	defer s.withdrawStatus()
	err := s.leaveInOrder(ctx)
	if err != nil {
		err = fmt.Errorf("kvstore: Close: %w", err)
		s.recorder.WriteFailure(err)
	}
	return errors.Join(err, s.stop(err))
}

func (c *core) leaveInOrder(ctx context.Context) error {
	// The negotiation goes first, so that rounds that lack this worker fail, and it does not wait for them in turn.
	if c.negotiation != nil {
		if err := c.negotiation.Close(ctx); err != nil {
			return err
		}
	}
	if err := c.settle(ctx); err != nil {
		return err
	}
	c.mesh.Finish()
	if c.serves() {
		if err := c.server.AwaitWorkers(ctx); err != nil {
			return err
		}
	}
	// If this fails, the others must take this rank for dead, since they may not have heard that it has finished.
	return c.mesh.Flush(ctx)
}

// stop ends the groups, the mesh and the server. cause is nil for an orderly end.
func (c *core) stop(cause error) error {
	groupsErr := closeGroups(cause, c.groups.workers, c.groups.checkpoints)
	meshErr := c.mesh.Close(cause)
	c.server.Stop(cmp.Or(cause, ErrClosed))
	if c.negotiation != nil {
		c.negotiation.executor.Wait()
	}
	c.requestLog.close()
	return errors.Join(groupsErr, meshErr)
}
