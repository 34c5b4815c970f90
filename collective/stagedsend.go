package collective

import (
	"context"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// sendFromDevice is the rest of a Send, whose envelope has its header.
func (g *Group) sendFromDevice(ctx context.Context, e *envelope, buf tensor.Buffer, to int) error {
	data := staging.As(tensor.U8, buf)
	if data.Len() <= basePayloadBytes {
		if err := staging.Copy(ctx, tensor.BufferOf(e.payload()[:data.Len()]), data); err != nil {
			return refusal{err}
		}
		return g.exchangePieces(ctx, e.messages, nil)
	}
	if err := g.exchangePieces(ctx, e.messages, nil); err != nil {
		return err
	}
	return staging.Pieces(ctx, data.Len(), sendPieceBytes, []staging.Operand{staging.In(data)}, func(_, _ int, host []tensor.Buffer) error {
		return g.exchangePieces(ctx, []backend.Message{{Peer: to, Data: host[0].Bytes()}}, nil)
	})
}

// recvToDevice is the rest of a Recv, whose envelope has the header that fits buf.
func (g *Group) recvToDevice(ctx context.Context, e *envelope, buf tensor.Buffer, from int) error {
	data := staging.As(tensor.U8, buf)
	if data.Len() <= basePayloadBytes {
		if err := staging.Copy(ctx, data, tensor.BufferOf(e.payload()[:data.Len()])); err != nil {
			return refusal{err}
		}
		return nil
	}
	return staging.Pieces(ctx, data.Len(), sendPieceBytes, []staging.Operand{staging.Out(data)}, func(_, _ int, host []tensor.Buffer) error {
		return g.exchangePieces(ctx, nil, []backend.Message{{Peer: from, Data: host[0].Bytes()}})
	})
}
