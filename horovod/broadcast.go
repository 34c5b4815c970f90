package horovod

import (
	"bytes"
	"context"
	"encoding/gob"

	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/tensor"
)

// Broadcast pushes an op that overwrites every rank's dst with the root's src, which has the same dtype and shape and
// may be dst. On the other ranks src is not read, and may be nil, so a broadcast heals their dst.
func (s *Session) Broadcast(ctx context.Context, name string, dst, src *tensor.Tensor, root int, opts ...Option) {
	r := newRequest(newSignature(kindBroadcast, dst), opts)
	if r.dsts = []*tensor.Tensor{dst}; s.setRoot(r, root) {
		if r.srcs = []*tensor.Tensor{src}; src != nil {
			r.needLike(dst, src)
		}
	}
	s.push(ctx, name, r)
}

// setRoot tells whether this rank is the root.
func (s *Session) setRoot(r *request, root int) bool {
	if r.root = root; root < 0 || root >= s.Size() {
		r.refuse("root %d in a group of %d", root, s.Size())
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
	var encoded bytes.Buffer
	r := newRequest(newSignature(kindValue, tensor.New[uint8](0)), nil)
	if s.setRoot(r, root) {
		r.invalid = gob.NewEncoder(&encoded).Encode(box{value})
	}
	r.output, r.srcs = new(Output), []*tensor.Tensor{tensor.Wrap(encoded.Bytes())}
	s.push(ctx, name, r)

	err := s.engine.Wait(ctx, r.output)
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(r.output.Tensor().Buffer().Bytes())).Decode(&got)
	}
	return got.Value, err
}
