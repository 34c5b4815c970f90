package kvstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Init pushes ops that store a copy of rank 0's value under key. Every worker calls it, with a tensor of the same dtype
// and shape, and workers may init their keys in any order. It heals a key that has failed. If it fails, so does the key,
// until the next Init.
func (s *Store) Init(ctx context.Context, key string, value *tensor.Tensor) {
	if ops.AtReplay(ctx, func(ctx context.Context) { s.Init(ctx, key, value) }) {
		return
	}
	ctx = s.awaitRoom(ctx)
	e, invalid := s.create(key, value)
	e.calling.Lock()
	defer e.calling.Unlock()
	agreed := s.session != nil && invalid == nil

	reads := []vars.Access{vars.Read(s.open)}
	if s.rank == 0 || value == nil {
		reads = append(reads, vars.Read(value))
	}
	s.engine.Push(ctx, ops.Op{Name: "init " + key, Priority: s.priority, Invalid: invalid, Run: func(context.Context) error {
		tensor.Data[int32](e.home)[0] = e.choice
		return nil
	}}, append(slices.Clip(reads), vars.Overwrite(e.home), vars.Overwrite(e.round))...)

	// From here on all workers go on or none does.
	ctx = context.WithoutCancel(ctx)
	if agreed {
		// The dtype may have no arithmetic, so it is compared by a broadcast, and cannot be part of the all-reduce.
		layout := e.layout()
		s.session.Broadcast(ctx, "layout "+key, layout, layout, 0, horovod.Priority(s.priority))
		s.session.AllReduce(ctx, "init "+key, e.home, e.home, collective.Max, horovod.Priority(s.priority))
	}
	if agreed && s.cfg.Mode == AllReduce {
		copied := tensor.Zeros(cmp.Or(e.dtype, tensor.U8), e.shape...)
		s.session.Broadcast(ctx, "value "+key, copied, value, 0, horovod.Priority(s.priority))
		value, reads = copied, []vars.Access{vars.Read(s.open), vars.Read(copied)}
	}
	if (s.rank == 0 || s.cfg.Mode == AllReduce) && value != nil && invalid == nil {
		s.engine.Push(ctx, ops.Op{Name: "store " + key, Priority: s.priority, Async: func(_ context.Context, done callback.Done) {
			s.callShares(e, kindInit, done, func(sh share, m *message, c *call) {
				if m.dtype, m.shape, c.data = e.dtype, e.shape, sh.of(value.Buffer()); sh.to-sh.from < e.n {
					m.shape = []int{sh.to - sh.from}
				}
			})
		}}, append(reads, vars.Write(e.home))...)
	}
	if agreed && s.cfg.Mode != AllReduce {
		s.session.Barrier(ctx, "stored "+key, e.home)
		s.engine.Push(ctx, ops.Op{Name: "ready " + key, Run: func(context.Context) error { return nil }}, vars.Read(s.open), vars.Read(e.home))
	}
}

// layout returns a tensor with no rows that carries the key's dtype and shape, for the session to compare. It is a part of
// home's variable, so a mismatch fails the key, and a broadcast into it heals no failure of the Init.
func (e *entry) layout() *tensor.Tensor {
	return tensor.On(vars.Part(e.home), tensor.NewBuffer(cmp.Or(e.dtype, tensor.U8), 0), append([]int{0}, e.shape...)...)
}

// Broadcast is Init with src and then Pull into dst, which may be src. It gives every worker rank 0's value.
func (s *Store) Broadcast(ctx context.Context, key string, dst, src *tensor.Tensor) {
	s.Init(ctx, key, src)
	s.Pull(ctx, key, dst)
}
