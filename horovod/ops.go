package horovod

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/tensor"
)

// Option adjusts one call.
type Option func(*options)

type options struct{ priority int }

// Priority makes a call travel before those of lower priority that are ready at the same time. The default is 0.
func Priority(priority int) Option { return func(o *options) { o.priority = priority } }

func newRequest(sig signature, opts []Option) *request {
	r := &request{signature: sig}
	for _, opt := range opts {
		opt(&r.options)
	}
	return r
}

// AllReduce pushes an op that combines the ranks' src element by element, and overwrites dst with the result.
// dst has the dtype and shape of src, and may be src.
func (s *Session) AllReduce(ctx context.Context, name string, dst, src *tensor.Tensor, op collective.ReduceOp, opts ...Option) {
	r := newRequest(signature{kind: kindAllReduce, op: op, layouts: layoutsOf(src)}, opts)
	r.dsts, r.srcs, r.invalid = []*tensor.Tensor{dst}, []*tensor.Tensor{src}, checkAlike(dst, src)
	if op > collective.Product {
		r.invalid = fmt.Errorf("%w: unknown %v", collective.ErrMismatch, op)
	}
	s.push(ctx, name, r)
}

// Broadcast pushes an op that overwrites every rank's dst with the root's src, which has the same dtype and shape and
// may be dst. On the other ranks src is not read, and may be nil, so a broadcast heals their dst.
func (s *Session) Broadcast(ctx context.Context, name string, dst, src *tensor.Tensor, root int, opts ...Option) {
	r := newRequest(signature{kind: kindBroadcast, root: root, layouts: layoutsOf(dst)}, opts)
	r.dsts = []*tensor.Tensor{dst}
	if root == s.Rank() {
		r.srcs, r.invalid = []*tensor.Tensor{src}, checkAlike(dst, src)
	} else if root < 0 || root >= s.Size() {
		r.invalid = fmt.Errorf("%w: root %d in a group of %d", collective.ErrMismatch, root, s.Size())
	}
	s.push(ctx, name, r)
}

// checkAlike leaves nil tensors to the engine, which refuses them.
func checkAlike(dst, src *tensor.Tensor) error {
	if dst != nil && src != nil && !dst.Like(src) {
		return fmt.Errorf("%w: dst is %v and src %v", collective.ErrMismatch, dst, src)
	}
	return nil
}
