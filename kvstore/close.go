package kvstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// Barrier waits for this worker's calls so far, and then for all other workers to have done the same.
func (s *Store) Barrier(ctx context.Context) error {
	if err := recording.Forbid(ctx, "Store.Barrier"); err != nil {
		return err
	}
	if !s.IsWorker() {
		return fmt.Errorf("kvstore: %w", errServer)
	}
	if s.session == nil {
		return s.settle(ctx)
	}
	reached := vars.New("kvstore barrier")
	s.engine.Clear(ctx, s.open)
	s.engine.Push(ctx, ops.Op{Name: "reach barrier", Run: func(context.Context) error { return nil }}, vars.Read(s.open), vars.Overwrite(reached))
	s.session.Barrier(ctx, "barrier", reached)
	return s.engine.Wait(ctx, reached)
}

// settle waits for this worker's calls so far. Their errors stay with the engine.
func (c *core) settle(ctx context.Context) error {
	c.engine.Clear(ctx, c.open)
	return c.engine.Wait(ctx, c.open)
}

// Close waits for this rank's calls, refuses later ones, and goes on serving its shard until all workers have closed or
// died. So ranks may close in any order. The errors of the calls stay with the engine.
//
// If ctx ends first, the rank leaves at once, and the keys that it holds are lost to the others.
func (s *Store) Close(ctx context.Context) error {
	if err := recording.Forbid(ctx, "Store.Close"); err != nil {
		return err
	}
	s.mu.Lock()
	again := s.closed
	s.closed, s.entries = true, nil
	s.mu.Unlock()
	if again {
		return nil
	}

	// The session goes first, so that rounds that lack this worker fail, and it does not wait for them in turn.
	var err error
	if s.session != nil {
		err = s.session.Close(ctx)
	}
	if err = cmp.Or(err, s.settle(ctx)); err == nil {
		for _, l := range s.links {
			_ = l.post(&outgoing{message: message{kind: kindFinished}}) // a rank that is gone need not hear
		}
		if s.server.depart(s.ownIndex(), backend.Lost(s.rank, errFinished)); slices.Contains(s.servers, s.rank) {
			err = s.server.awaitWorkers(ctx)
		}
	}
	if err == nil {
		s.sayGoodbye(ctx)
	} else {
		err = fmt.Errorf("kvstore: Close: %w", err)
	}
	return errors.Join(err, s.stop(err))
}

// stop ends the groups, the server and the links. cause is nil for an orderly end.
func (c *core) stop(cause error) error {
	err := c.closeGroups(cause)
	c.server.close(cmp.Or(cause, ErrClosed))
	c.loops.Wait()
	return err
}

func (c *core) sayGoodbye(ctx context.Context) {
	for _, l := range c.links {
		l.leave()
	}
	for _, l := range c.links {
		select {
		case <-l.written:
		case <-ctx.Done():
		}
	}
}

func (c *core) closeGroups(cause error) (err error) {
	for _, g := range []*collective.Group{c.workerGroup, c.group} {
		if g != nil {
			err = errors.Join(err, g.CloseWithError(cause))
		}
	}
	return err
}
