package server

import (
	"fmt"

	"github.com/varflow/varflow/internal/base/spin"
	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/kvstore/internal/rounds"
)

// storeSumWork stores a sum that the workers have made among themselves.
type storeSumWork struct {
	noSteps
	target
	sum []byte
}

func (t target) planStoreSum(round *task) (work, rounds.Cost, error) {
	for _, r := range round.Requests {
		if r.Value.IsOwn() && r.Value.Size == t.share.Len()*t.layout.DType.Size() {
			return &storeSumWork{target: t, sum: r.Value.Body}, rounds.Cost{}, nil
		}
	}
	return nil, rounds.Cost{}, fmt.Errorf("key %q: a round has no sum: %w", t.key, wire.ErrMalformed)
}

func (w *storeSumWork) apply() error {
	began := w.server.profile.now()
	spin.CopyInTurns(w.stored.Buffer().Bytes(), w.sum)
	w.server.profile.noteUpdate(w.key, began, began)
	return nil
}
