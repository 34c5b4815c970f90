package kvstore

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Init pushes an op that stores a copy of value under key. That fixes the key's dtype and shape, and heals the key if
// it has failed. If the op fails, so does the key, until the next Init.
func (s *Store) Init(ctx context.Context, key string, value *tensor.Tensor) {
	e, again, invalid := s.create(key, value)
	access := []vars.Access{vars.Read(s.open), vars.Read(value)}
	if e != nil {
		access = append(access, vars.Overwrite(e.value), vars.Overwrite(e.round))
	}
	s.engine.Push(ctx, ops.Op{Name: "init " + key, Invalid: invalid, Run: func(context.Context) error {
		if r, ok := s.updater.(resetter); ok && again {
			r.Reset(key)
		}
		copy(e.stored.Buffer().Bytes(), value.Buffer().Bytes())
		return nil
	}}, access...)
}

// Push pushes an op that sums values, in their order, and applies the sum to key.
func (s *Store) Push(ctx context.Context, key string, values ...*tensor.Tensor) {
	e, invalid := s.find(key, values)
	if invalid == nil && len(values) == 0 {
		invalid = fmt.Errorf("key %q: no values to push", key)
	}
	access := []vars.Access{vars.Read(s.open)}
	if e != nil {
		access = append(access, vars.Update(e.value), vars.Overwrite(e.round))
	}
	access, addends := declare(access, vars.Read, values)
	s.engine.Push(ctx, ops.Op{Name: "push " + key, Invalid: invalid, Run: func(ctx context.Context) error {
		if s.updater == nil {
			add(e.stored, addends)
			return nil
		}
		if e.sum == nil {
			e.sum = tensor.Zeros(e.stored.DType(), e.stored.Shape()...)
		}
		add(e.sum, addends)
		return s.updater.Update(ctx, key, e.sum, e.stored)
	}}, access...)
}

// Pull pushes an op that overwrites each of outs with the value of key after its latest push.
func (s *Store) Pull(ctx context.Context, key string, outs ...*tensor.Tensor) {
	e, invalid := s.find(key, outs)
	access := []vars.Access{vars.Read(s.open)}
	if e != nil {
		access = append(access, vars.Read(e.value), vars.Read(e.round))
	}
	access, targets := declare(access, vars.Overwrite, outs)
	s.engine.Push(ctx, ops.Op{Name: "pull " + key, Invalid: invalid, Run: func(context.Context) error {
		for _, target := range targets {
			copy(target, e.stored.Buffer().Bytes())
		}
		return nil
	}}, access...)
}

// PushPull is Push of src and then Pull into dst, which may be src.
func (s *Store) PushPull(ctx context.Context, key string, dst, src *tensor.Tensor) {
	s.Push(ctx, key, src)
	s.Pull(ctx, key, dst)
}

// declare adds an access to each tensor, and returns their memory. A nil tensor makes the engine refuse the op.
func declare(access []vars.Access, mode func(vars.Ref) vars.Access, tensors []*tensor.Tensor) ([]vars.Access, [][]byte) {
	memory := make([][]byte, len(tensors))
	for i, t := range tensors {
		if access = append(access, mode(t)); t != nil {
			memory[i] = t.Buffer().Bytes()
		}
	}
	return access, memory
}

func add(dst *tensor.Tensor, addends [][]byte) {
	kernel.Reduce(dst.DType(), kernel.Sum, [][]byte{dst.Buffer().Bytes()}, addends)
}
