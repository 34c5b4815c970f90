package horovod

import (
	"bytes"
	"context"
	"encoding/gob"

	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/tensor"
)

// Broadcast pushes an op that overwrites every rank's dst with the root's src, which has the same dtype and shape and
// may be dst. On the other ranks src is not read, and may be nil, so a broadcast heals their dst.
func (s *Session) Broadcast(ctx context.Context, name string, dst, src *tensor.Tensor, root int, opts ...Option) {
	r := s.beginRequest(ctx, name, kindBroadcast, opts)
	r.setDst(dst)
	r.setLayouts(dst)
	if s.setRoot(r, root) {
		r.setSrc(src)
		if src != nil {
			r.needLike(dst, src)
		}
	}
	s.push(ctx, r)
}

// setRoot tells whether this rank is the root.
func (s *Session) setRoot(r *request, root int) bool {
	r.root = root
	if root < 0 || root >= s.Size() {
		r.invalidate("root %d in a group of %d", root, s.Size())
	}
	return root == s.Rank()
}

// BroadcastValue returns the root's value on every rank. It blocks. The value travels as encoding/gob does, so only
// exported fields arrive, and a value that gob refuses fails the call on all ranks.
func BroadcastValue[T any](ctx context.Context, s *Session, name string, value T, root int) (T, error) {
	type box struct{ Value T } // so that a nil pointer or map can travel
	var got box
	if err := recording.Forbid(ctx, "horovod.BroadcastValue"); err != nil {
		return got.Value, err
	}
	// The request is a template, since gob runs the user's code, and a panic must not leave a call that is never offered.
	r := newTemplate(address{name: name}, kindValue, nil)
	var encoded bytes.Buffer
	if s.setRoot(r, root) {
		r.invalid = gob.NewEncoder(&encoded).Encode(box{value})
	}
	src := tensor.Wrap(encoded.Bytes())
	r.setSrc(src)
	r.setLayouts(src)
	r.output = new(Output)
	s.push(ctx, r)

	err := s.engine.Wait(ctx, r.output)
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(r.output.Tensor().Buffer().Bytes())).Decode(&got)
	}
	return got.Value, err
}
