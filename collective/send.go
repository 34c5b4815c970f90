package collective

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/tensor"
)

// sendPieceBytes cuts a long message, so that a receiver that refuses it can drop it in bounded memory.
const sendPieceBytes = 4 << 20

// Send sends buf to another rank. It may block until that rank receives it.
//
// Calls of Send and Recv may overlap each other, one in each direction for each peer, but not a collective, and a
// message must be received before its receiver's next collective. A lost peer fails only the calls that name it.
func (g *Group) Send(ctx context.Context, buf tensor.Buffer, to int) error {
	if err := recording.Forbid(ctx, "Group.Send"); err != nil {
		return err
	}
	return g.onLane(ctx, to, 0, buf, func(e *envelope) error {
		if err := staging.Prepare(buf); err != nil {
			return refusal{err}
		}
		h := header{kind: kindSend, dtype: buf.DType(), src: buf.Len()}
		h.putSealed(e.header[:])
		e.messages = append(e.messages, backend.Message{Peer: to, Data: e.header[:baseBlockBytes]})
		if buf.OnDevice() {
			return g.sendFromDevice(ctx, e, buf, to)
		}
		if data := buf.Bytes(); len(data) <= basePayloadBytes {
			copy(e.payload(), data)
		} else {
			e.addPieces(to, data)
		}
		return g.exchangePieces(ctx, e.messages, nil)
	})
}

// Recv fills buf with the next message from another rank. A message of another dtype or length is dropped, and Recv
// fails with [ErrMismatch].
func (g *Group) Recv(ctx context.Context, buf tensor.Buffer, from int) error {
	if err := recording.Forbid(ctx, "Group.Recv"); err != nil {
		return err
	}
	return g.recvFunc(ctx, from, buf, func(tensor.DType, int) (tensor.Buffer, error) { return buf, nil })
}

// RecvFunc is Recv for a message whose size is not known. Once the message has come, place is told its dtype and
// length, and returns the buffer for it. If place fails, the message is dropped and RecvFunc returns that error.
func (g *Group) RecvFunc(ctx context.Context, from int, place func(dtype tensor.DType, n int) (tensor.Buffer, error)) error {
	if err := recording.Forbid(ctx, "Group.RecvFunc"); err != nil {
		return err
	}
	return g.recvFunc(ctx, from, tensor.Buffer{}, place)
}

// recvFunc takes the buffer that place will return, if that is known, for the flight recorder.
func (g *Group) recvFunc(ctx context.Context, from int, known tensor.Buffer, place func(tensor.DType, int) (tensor.Buffer, error)) error {
	return g.onLane(ctx, from, 1, known, func(e *envelope) error {
		if err := g.recvHeader(ctx, from, e); err != nil {
			return err
		}
		h := parseHeader(e.header[:])
		if h.kind != kindSend {
			return fmt.Errorf("%w: rank %d called Recv, and rank %d %v", ErrMismatch, g.rank, from, h)
		}
		if h.dtype != 0 && h.dtype.Size() == 0 {
			// The message cannot be dropped, since its length in bytes is unknown, so this error aborts the group.
			return fmt.Errorf("%w: rank %d sent %d %v, which rank %d does not know: they run different versions of varflow",
				ErrMismatch, from, h.src, h.dtype, g.rank)
		}
		if !sealHolds(e.header[:]) || h.src < 0 || h.src > math.MaxInt/8 {
			return fmt.Errorf("the header of a message from rank %d is damaged: %w", from, wire.ErrMalformed)
		}
		size := h.src * h.dtype.Size()
		buf, err := place(h.dtype, h.src)
		if err == nil && (buf.DType() != h.dtype || buf.Len() != h.src) {
			err = fmt.Errorf("%w: rank %d sent %d %v, and rank %d expects %d %v",
				ErrMismatch, from, h.src, h.dtype, g.rank, buf.Len(), buf.DType())
		}
		if err == nil {
			err = staging.Prepare(buf)
		}
		switch {
		case err != nil:
			return cmp.Or(g.drop(ctx, from, size), error(refusal{err}))
		case buf.OnDevice():
			return g.recvToDevice(ctx, e, buf, from)
		case size <= basePayloadBytes:
			copy(buf.Bytes(), e.payload())
			return nil
		}
		e.addPieces(from, buf.Bytes())
		return g.exchangePieces(ctx, nil, e.messages[1:])
	})
}

// recvHeader may meet the header of a collective, whose length in a direct group is not that of a Send's.
func (g *Group) recvHeader(ctx context.Context, from int, e *envelope) error {
	if g.short == nil {
		e.messages = append(e.messages, backend.Message{Peer: from, Data: e.header[:baseBlockBytes]})
		return g.exchangeGuarded(ctx, nil, e.messages)
	}
	e.messages = append(e.messages, backend.Message{Peer: from, Data: e.header[:]})
	return g.guarded(func() error { return g.short.ExchangeShort(ctx, nil, e.messages) })
}

func (g *Group) drop(ctx context.Context, from, size int) error {
	if size <= basePayloadBytes {
		return nil
	}
	room := make([]byte, min(size, sendPieceBytes))
	for ; size > 0; size -= len(room) {
		if err := g.exchangeGuarded(ctx, nil, []backend.Message{{Peer: from, Data: room[:min(size, len(room))]}}); err != nil {
			return err
		}
	}
	return nil
}

// envelope is the scratch space of one Send or Recv.
type envelope struct {
	header   [directBlockBytes]byte
	messages []backend.Message
	entry    flight.Call
}

var envelopes = sync.Pool{New: func() any { return new(envelope) }}

func (e *envelope) payload() []byte { return e.header[headerBytes:baseBlockBytes] }

func (e *envelope) addPieces(peer int, data []byte) {
	for piece := range slices.Chunk(data, sendPieceBytes) {
		e.messages = append(e.messages, backend.Message{Peer: peer, Data: piece})
	}
}

// onLane runs a call that has one direction to one peer to itself.
func (g *Group) onLane(ctx context.Context, peer, direction int, buf tensor.Buffer, call func(*envelope) error) (err error) {
	if peer < 0 || peer >= g.size || peer == g.rank {
		return fmt.Errorf("collective: rank %d of %d has no peer %d", g.rank, g.size, peer)
	}
	for {
		n := g.users.Load()
		if usage(n).inCollective() {
			return errOverlap
		}
		if g.users.CompareAndSwap(n, n+1) {
			break
		}
	}
	defer g.users.Add(-1)
	l := &g.lanes[2*peer+direction]
	if l.busy.Swap(true) {
		return errOverlap
	}
	defer l.busy.Store(false)
	if err := cmp.Or(g.usable(ctx), l.lost); err != nil {
		return err
	}

	e, _ := envelopes.Get().(*envelope)
	g.flight.messages.begin(&e.entry, direction, peer, buf)
	err = errInterrupted
	defer func() {
		g.flight.messages.end(&e.entry, err)
		clear(e.messages)
		e.messages = e.messages[:0]
		clear(e.payload()) // or the next Send would carry it to another rank
		envelopes.Put(e)
		if err != nil {
			g.recordFailedCall(err)
		}
	}()
	err = call(e)

	if refused, ok := err.(refusal); ok || err == nil { //nolint:errorlint // it is never wrapped
		return refused.error
	}
	l.lost = g.fail(ctx, err)
	return l.lost
}

// lane is one direction to one peer.
type lane struct {
	busy atomic.Bool
	lost error // guarded by busy
}
