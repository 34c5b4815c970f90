package server

import (
	"fmt"

	"github.com/varflow/varflow/internal/spin"
	"github.com/varflow/varflow/internal/wire"
	"github.com/varflow/varflow/kvstore/internal/rounds"
)

// assignWork stores a sum that the workers have made among themselves.
type assignWork struct {
	noSteps
	target
	sum []byte
}

func (to target) planAssign(t *task) (work, rounds.Cost, error) {
	for _, r := range t.Requests {
		if r.Value.IsOwn() && r.Value.Size == to.share.Len()*to.layout.DType.Size() {
			return &assignWork{target: to, sum: r.Value.Body}, rounds.Cost{}, nil
		}
	}
	return nil, rounds.Cost{}, fmt.Errorf("key %q: a round has no sum: %w", to.key, wire.ErrMalformed)
}

func (w *assignWork) apply() error {
	began := w.server.profile.now()
	spin.CopyInTurns(w.stored.Buffer().Bytes(), w.sum)
	w.server.profile.noteUpdate(w.key, began, began)
	return nil
}
