package server

import (
	"fmt"

	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/rounds"
	"github.com/varflow/varflow/tensor"
)

// initWork gives a key a new holding.
type initWork struct {
	noSteps
	server *Server
	key    *key
	ask    *protocol.Init
	body   wholeBody
}

func (s *Server) planInit(first request, ask *protocol.Init) (work, rounds.Cost, error) {
	size := ask.Span.Len() * ask.Layout.DType.Size()
	switch {
	case size > protocol.MaxBytes:
		return nil, rounds.Cost{}, fmt.Errorf("key %q: a share of %d bytes: the limit is %d", ask.Key, size, protocol.MaxBytes)
	case ask.Source == protocol.FromBody && first.Size != size, ask.Source == protocol.FromFunction && len(ask.Layout.Shape) == 0:
		return nil, rounds.Cost{}, fmt.Errorf("an Init of key %q: %w", ask.Key, wire.ErrMalformed)
	}
	// What it fetches becomes the share, and so needs no room.
	return &initWork{server: s, key: first.key, ask: ask, body: wholeBody{request: first}}, rounds.Cost{Gathers: !first.AtHand()}, nil
}

func (w *initWork) gather() ([]fetch, error) { return w.body.gather() }

func (w *initWork) apply() error {
	h := &holding{layout: w.ask.Layout, share: layout.Share{Span: w.ask.Span, Width: w.ask.Layout.Width()}, storedShape: w.ask.Layout.Shape}
	if h.share.Len() < h.layout.Len() {
		h.storedShape = []int{h.share.Len()}
	}
	// The key has no value unless all of this succeeds.
	old := w.key.holding.Swap(nil)
	if w.key.wasHeld {
		w.server.resetState(w.key.name)
	}
	w.key.wasHeld = true
	h.stored = lend(w.memory(h, old), h.storedShape)

	t := target{w.server, w.key.name, h}
	var err error
	switch w.ask.Source {
	case protocol.FromFunction:
		err = t.fillTable()
	case protocol.FromCheckpoint:
		err = t.load(w.ask.Name)
	}
	if err != nil {
		return fmt.Errorf("key %q: %w", w.key.name, err)
	}
	h.takesRows = w.server.takesRows(w.key.name, h)
	w.key.holding.Store(h)
	return nil
}

// memory returns that of a new holding, with the body in it or else zeros. It reuses the old holding's if that fits, since a
// table may be too large to have twice.
func (w *initWork) memory(h, old *holding) tensor.Buffer {
	dtype := h.layout.DType
	if !w.body.request.AtHand() {
		return tensor.BufferOfBytes(dtype, w.body.bytes())
	}
	var b tensor.Buffer
	if old != nil && old.layout.DType == dtype && old.share.Len() == h.share.Len() {
		b = old.stored.Buffer()
		clear(b.Bytes())
	} else {
		b = tensor.NewBuffer(dtype, h.share.Len())
	}
	copy(b.Bytes(), w.body.bytes())
	return b
}

// fillTable has the user's function fill a share of zeros.
func (t target) fillTable() error {
	fill := t.server.cfg.FillTable
	first, end := t.share.Rows()
	if fill == nil || first == end {
		return nil
	}
	rows := t.stored.Buffer()
	if !t.share.HasWholeRows() {
		rows = tensor.NewBuffer(t.layout.DType, (end-first)*t.share.Width)
	}
	if err := fill(t.server.ctx, t.key, first, lend(rows, t.layout.WithRows(end-first).Shape)); err != nil {
		return fmt.Errorf("FillTable failed: %w", err)
	}
	if !t.share.HasWholeRows() {
		copy(t.stored.Buffer().Bytes(), rows.Slice(t.share.From-first*t.share.Width, rows.Len()).Bytes())
	}
	return nil
}

// dropWork frees the share of a key that has moved to other servers.
type dropWork struct {
	noSteps
	server *Server
	key    *key
}

func (w *dropWork) apply() error {
	w.key.holding.Store(nil)
	w.server.resetState(w.key.name)
	return nil
}
