package kvstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/ctxkey"
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/internal/room"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// contribution is what one call of Push or PushRows gives to its round. Its functions run inside ops.
type contribution struct {
	invalid error
	reads   []vars.Access
	clock   int // the worker's pushes to the key so far, with this one
	// check finds what makes the push fail, before the workers agree on it.
	check func() error
	// dense writes the whole sum to the stage, for AllReduce mode.
	dense func(stage tensor.Buffer)
	// send fills in the request for one share.
	send func(sh share, m *message, c *call)
}

// Push pushes ops that sum values, in their order, and give the sum to the key's next round. In Sync mode they hold
// values until every worker has pushed.
//
// A push is a sum, so it fails if the key's dtype has no arithmetic. Since no later round can succeed, the pulls of that
// key then fail until its next Init or Restore.
func (s *Store) Push(ctx context.Context, key string, values ...*tensor.Tensor) {
	if recording.Of(ctx) != nil {
		kept := slices.Clone(values)
		if ops.AtReplay(ctx, func(ctx context.Context) { s.Push(ctx, key, kept...) }) {
			return
		}
	}
	ctx = s.awaitRoom(ctx)
	e, invalid := s.find(key, values...)
	if invalid == nil && len(values) == 0 {
		invalid = fmt.Errorf("key %q: no values to push", key)
	}
	e.calling.Lock()
	defer e.calling.Unlock()
	reads, addends := declare(vars.Read, values)
	var sum tensor.Buffer
	staged := len(values) > 1 || s.reducing()
	if staged {
		sum = e.stageLocked().Buffer()
	} else if len(values) == 1 && values[0] != nil {
		sum = values[0].Buffer()
	}
	s.contribute(ctx, e, &contribution{
		invalid: invalid, reads: reads, dense: func(tensor.Buffer) {},
		check: func() error {
			if staged {
				kernel.Reduce(e.dtype, kernel.Sum, [][]byte{sum.Bytes()}, addends)
			}
			if e.residual == nil {
				return nil
			}
			return checkFinite(e.residual, tensor.Elements[float32](sum))
		},
		send: func(sh share, m *message, c *call) {
			if c.data = sh.of(sum); e.residual != nil {
				m.compression = s.cfg.Compression
				c.data = m.compression.encode(e.residual[sh.from:sh.to], tensor.Elements[float32](sum)[sh.from:sh.to])
			}
		},
	})
}

// PushPull is Push of src and then Pull into dst, which may be src.
func (s *Store) PushPull(ctx context.Context, key string, dst, src *tensor.Tensor) {
	s.Push(ctx, key, src)
	s.Pull(ctx, key, dst)
}

func (c *core) reducing() bool { return c.session != nil && c.cfg.Mode == AllReduce }

// awaitRoom waits for room in the engine, and returns a context whose pushes do not. A call does so before it looks up its
// key, which an Init may replace meanwhile. If it waited under the key's lock, it would block an op that calls with the same
// key, and with it the ops that could make room.
func (s *Store) awaitRoom(ctx context.Context) context.Context {
	if ctx == nil { // The engine refuses its pushes.
		return nil
	}
	room.Await(ctx, s.engine)
	return ctxkey.OverLimit(ctx)
}

// stageLocked returns the buffer in which values are summed before they are sent. It is made on first use, because most
// keys never need it. The caller holds e.calling.
func (e *entry) stageLocked() *tensor.Tensor {
	if e.stage == nil {
		e.stage = tensor.On(e.round, tensor.NewBuffer(cmp.Or(e.dtype, tensor.U8), e.n))
	}
	return e.stage
}

// contribute pushes the ops that give c to the next round of its key. The caller holds e.calling.
func (s *Store) contribute(ctx context.Context, e *entry, c *contribution) {
	e.clock++
	c.clock = e.clock
	c.invalid = cmp.Or(c.invalid, checkSummable(e.key, e.dtype))
	if s.session == nil || s.cfg.Mode == Async || errors.Is(c.invalid, ErrClosed) {
		s.contributeAlone(ctx, e, c)
		return
	}
	var stage *tensor.Tensor
	if s.reducing() {
		stage = e.stageLocked()
	}
	s.engine.Push(ctx, ops.Op{Name: "push " + e.key, Priority: s.priority, Invalid: c.invalid, Run: func(context.Context) error {
		err := c.check()
		if err == nil && s.reducing() {
			c.dense(stage.Buffer())
		}
		return err
	}}, s.accesses(e, c.reads, vars.Overwrite)...)

	ctx = context.WithoutCancel(ctx) // from here on all workers go on or none does
	if s.reducing() {
		s.session.AllReduce(ctx, "push "+e.key, stage, stage, collective.Sum, horovod.Priority(s.priority))
		s.sendAgreed(ctx, e, &contribution{
			clock: c.clock, invalid: c.invalid, send: func(sh share, _ *message, k *call) { k.data = sh.of(stage.Buffer()) },
		})
	} else {
		s.session.Barrier(ctx, "push "+e.key, e.round)
		s.sendAgreed(ctx, e, c)
	}
}

// checkSummable refuses a push to a key whose elements cannot be added. A key with no dtype has failed already.
func checkSummable(key string, dtype tensor.DType) error {
	if dtype == 0 || dtype.HasArithmetic() {
		return nil
	}
	return fmt.Errorf("%w: a push is a sum, and key %q holds %v, which has no arithmetic", collective.ErrMismatch, key, dtype)
}

// accesses returns those of an op that reads a push's values, and leaves its outcome in the key's round.
func (s *Store) accesses(e *entry, values []vars.Access, round func(vars.Ref) vars.Access) []vars.Access {
	return append(slices.Clip(values), vars.Read(s.open), vars.Read(e.home), round(e.round))
}

func (s *Store) send(e *entry, c *contribution, done callback.Done) {
	s.callShares(e, kindPush, done, func(sh share, m *message, k *call) {
		m.clock = c.clock
		c.send(sh, m, k)
	})
}

// contributeAlone pushes a contribution that waits for no other worker.
func (s *Store) contributeAlone(ctx context.Context, e *entry, c *contribution) {
	s.engine.Push(ctx, ops.Op{Name: "push " + e.key, Priority: s.priority, Invalid: c.invalid, Async: func(_ context.Context, done callback.Done) {
		if err := c.check(); err != nil {
			done(err)
		} else {
			s.send(e, c, done)
		}
	}}, s.accesses(e, c.reads, vars.Overwrite)...)
	if s.cfg.MaxStaleness > 0 && e.dtype != 0 {
		s.countIfFailed(context.WithoutCancel(ctx), e, c.clock)
	}
}

// sendAgreed pushes the ops that send a contribution, if the workers have agreed on its round.
func (s *Store) sendAgreed(ctx context.Context, e *entry, c *contribution) {
	access := s.accesses(e, c.reads, vars.Write)
	valid := c.invalid == nil && !slices.Contains(c.reads, vars.Access{})
	if !valid {
		access = []vars.Access{vars.Read(s.open), vars.Write(e.round)} // it will be skipped, and should not fail a second time
	}
	// Skipped for a failed value, the last op would put that error in the round, in place of the one that all workers have.
	var agreed error
	s.engine.Push(ctx, ops.Op{Name: "agreed " + e.key, Priority: s.priority, Always: true, Run: func(ctx context.Context) error {
		agreed = ops.InputErr(ctx)
		return nil
	}}, vars.Read(e.round))
	s.engine.Push(ctx, ops.Op{Name: "send " + e.key, Priority: s.priority, Always: true, Async: func(ctx context.Context, done callback.Done) {
		switch err := cmp.Or(agreed, ops.InputErr(ctx)); {
		case err == nil:
			s.send(e, c, done)
		case valid && !s.reducing() && s.session.Err() != nil:
			// A session that ends may leave some workers with a decision and others without. The first would wait at the
			// servers for this one.
			s.callShares(e, kindSkip, func(error) { done(err) }, func(_ share, _ *message, k *call) { k.data = backend.EncodeError(err) })
		default:
			done(err)
		}
	}}, access...)
}

// countIfFailed tells the servers of a push that never reached them, so that it holds no other worker's pull back.
func (s *Store) countIfFailed(ctx context.Context, e *entry, clock int) {
	s.engine.Push(ctx, ops.Op{Name: "count " + e.key, Always: true, Async: func(ctx context.Context, done callback.Done) {
		if ops.InputErr(ctx) == nil {
			done(nil)
			return
		}
		s.callShares(e, kindSkip, func(error) { done(nil) }, func(_ share, m *message, _ *call) { m.clock = clock })
	}}, vars.Read(s.open), vars.Read(e.home), vars.Read(e.round))
}

// declare returns an access to each tensor, and their memory. A nil tensor makes the engine refuse the op.
func declare(mode func(vars.Ref) vars.Access, tensors []*tensor.Tensor) (access []vars.Access, memory [][]byte) {
	memory = make([][]byte, len(tensors))
	for i, t := range tensors {
		if access = append(access, mode(t)); t != nil {
			memory[i] = t.Buffer().Bytes()
		}
	}
	return access, memory
}
