package kvstore

import (
	"context"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Pull pushes an op that overwrites each of outs with the value of key, as of this worker's latest push.
func (s *Store) Pull(ctx context.Context, key string, outs ...*tensor.Tensor) {
	if recording.Of(ctx) != nil {
		kept := slices.Clone(outs)
		if ops.AtReplay(ctx, func(ctx context.Context) { s.Pull(ctx, key, kept...) }) {
			return
		}
	}
	ctx = s.awaitRoom(ctx)
	e, invalid := s.find(key, outs...)
	access, targets := declare(vars.Overwrite, outs)
	s.pull(ctx, e, invalid, access, func(clock int, done callback.Done) {
		if len(targets) == 0 {
			done(nil)
			return
		}
		size := e.dtype.Size()
		s.callShares(e, kindPull, done, func(sh share, m *message, c *call) {
			m.clock, c.into = clock, targets[0][sh.from*size:sh.to*size]
			c.done = func(answer []byte, _ error) {
				for _, target := range targets[1:] {
					copy(target[sh.from*size:], answer)
				}
			}
		})
	})
}

func (s *Store) pull(ctx context.Context, e *entry, invalid error, access []vars.Access, start func(clock int, done callback.Done)) {
	e.calling.Lock()
	defer e.calling.Unlock()
	clock := e.clock
	s.engine.Push(ctx, ops.Op{
		Name: "pull " + e.key, Priority: s.priority, Invalid: invalid,
		Async: func(_ context.Context, done callback.Done) { start(clock, done) },
	}, append(access, vars.Read(s.open), vars.Read(e.home), vars.Read(e.round), vars.Overwrite(e.pulling))...)
}
