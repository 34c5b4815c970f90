package server

import (
	"fmt"

	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/rounds"
	"github.com/varflow/varflow/kvstore/internal/scratch"
)

func (t target) planPull(r request, ask *protocol.Pull) (work, rounds.Cost, error) {
	if !ask.Sparse {
		return &pullWork{target: t, beforeState: ask.BeforeState}, rounds.Cost{}, nil
	}
	first, end := t.share.Rows()
	rows := min(r.Size/layout.RowNumberBytes, end-first)
	room := r.Size + scratch.Rounded(rows*t.share.Width*t.layout.DType.Size())
	return &pullRowsWork{target: t, numbers: wholeBody{request: r}}, costOf(room, !r.AtHand()), nil
}

// pullWork answers straight from the stored value.
type pullWork struct {
	noSteps
	target
	beforeState bool
}

func (w *pullWork) answer() ([]byte, error) {
	if w.beforeState {
		w.isAsPulled.Store(true)
	}
	return w.stored.Buffer().Bytes(), w.failure
}

// pullRowsWork answers with the packed values of some rows.
type pullRowsWork struct {
	noSteps
	target
	numbers wholeBody
	memory  []byte // borrowed for the answer
}

func (w *pullRowsWork) gather() ([]fetch, error) { return w.numbers.gather() }

func (w *pullRowsWork) answer() ([]byte, error) {
	if w.failure != nil {
		return nil, w.failure
	}
	index, err := layout.ParseIndex(w.share, w.numbers.bytes())
	if err != nil {
		return nil, fmt.Errorf("key %q: %w", w.key, err)
	}
	w.memory = w.server.scratch.Borrow(scratch.Rounded(index.Len() * w.layout.DType.Size()))
	packed := w.memory[:0]
	for run := range index.AllRuns() {
		packed = append(packed, run.Of(w.stored.Buffer()).Bytes()...)
	}
	return packed, nil
}

func (w *pullRowsWork) release() {
	w.server.scratch.GiveBack(w.memory)
	w.memory = nil
}
