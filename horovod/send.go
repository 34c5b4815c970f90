package horovod

import (
	"context"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// Send pushes an op that sends src to another rank, whose [Session.Recv] must have a tensor of the same dtype and shape.
// The k-th send of a name to a rank meets that rank's k-th receive of it from this one, and no other rank takes part.
//
// The op ends once it has been matched and its data has gone. It writes no variable, so its failure goes to its scope and
// to WaitAll. If src has failed, its error is sent in its place, and the next pair of that name works.
func (s *Session) Send(ctx context.Context, name string, src *tensor.Tensor, to int, opts ...Option) {
	r := s.beginRequestTo(ctx, address{name, sender, to}, kindMessage, opts)
	r.setSrc(src)
	r.setLayouts(src)
	s.push(ctx, r)
}

// Recv pushes an op that overwrites dst with what another rank gives to [Session.Send]. If that rank sends an error, dst
// fails with a collective.RankError. If the tensors differ, or that rank has joined, both ops fail with
// collective.ErrMismatch.
func (s *Session) Recv(ctx context.Context, name string, dst *tensor.Tensor, from int, opts ...Option) {
	r := s.beginRequestTo(ctx, address{name, receiver, from}, kindMessage, opts)
	r.setDst(dst)
	r.setLayouts(dst)
	s.push(ctx, r)
}

// dataInPair returns the memory that the negotiator sends or fills, and the zero Buffer for a call among all ranks.
func (r *request) dataInPair() tensor.Buffer {
	switch r.role {
	case sender:
		return staging.As(tensor.U8, r.srcs[0].Buffer())
	case receiver:
		return staging.As(tensor.U8, r.dsts[0].Buffer())
	default:
		return tensor.Buffer{}
	}
}
