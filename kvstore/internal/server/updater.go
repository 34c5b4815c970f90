package server

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/internal/base/guard"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/scratch"
	"github.com/varflow/varflow/kvstore/internal/summation"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Updater is kvstore.Updater.
type Updater interface {
	Update(ctx context.Context, key string, sum, stored *tensor.Tensor) error
}

// rowUpdater has what a kvstore.RowUpdater adds.
type rowUpdater interface {
	TakesRows(key string) bool
	UpdateRows(ctx context.Context, key string, rows []int, sum, stored *tensor.Tensor) error
}

// takesRows tells whether the updater can be given only the rows that were pushed to a share.
func (s *Server) takesRows(key string, h *holding) bool {
	if len(h.layout.Shape) == 0 {
		return false
	}
	switch u := s.cfg.Updater.(type) {
	case *optim.Optimizer: // and not a type that embeds one, whose own Update must not be passed over
		return stepper.Of(u).TakesRows(key)
	case rowUpdater:
		return h.share.HasWholeRows() && u.TakesRows(key)
	}
	return false
}

// update applies a complete sum. An updater that fails may have stopped midway, so it fails the share.
func (t target) update(sum *summation.Summation) {
	if t.server.cfg.Updater == nil {
		t.assign(sum)
		return
	}
	t.isAsPulled.Store(false)
	fail := func(err error) { t.failure = fmt.Errorf("key %q: the updater failed: %w", t.key, err) }
	_, err := guard.Call(func() error {
		if rows, packed := sum.Packed(); packed {
			return t.updateRows(rows, sum.Sum())
		}
		return t.server.cfg.Updater.Update(t.server.ctx, t.key, lend(sum.Sum(), t.storedShape), t.stored)
	}, fail)
	if err != nil {
		fail(err)
	}
}

// assign copies a small sum, and lets a large one take the place of the stored value.
func (t target) assign(sum *summation.Summation) {
	old := t.stored.Buffer()
	if len(old.Bytes()) <= scratch.SmallBytes {
		copy(old.Bytes(), sum.Sum().Bytes())
		return
	}
	t.stored = lend(sum.Sum(), t.storedShape)
	sum.Swap(old)
}

func (t target) updateRows(index layout.Index, sum tensor.Buffer) error {
	if optimizer, ok := t.server.cfg.Updater.(*optim.Optimizer); ok {
		runs := make([]stepper.Run, 0, len(index.Rows))
		for run := range index.AllRuns() {
			runs = append(runs, stepper.Run{From: run.From, Len: run.Len()})
		}
		return stepper.Of(optimizer).UpdateRuns(t.server.ctx, t.key, t.stored, sum, runs)
	}
	first, _ := t.share.Rows()
	rows := make([]int, len(index.Rows))
	for i, row := range index.Rows {
		rows[i] = int(row) - first
	}
	return t.server.cfg.Updater.(rowUpdater).UpdateRows(t.server.ctx, t.key, rows, lend(sum, t.layout.WithRows(len(rows)).Shape), t.stored)
}

// lend returns a tensor for the user's code, with a variable of its own.
func lend(b tensor.Buffer, shape []int) *tensor.Tensor {
	t := tensor.On(new(vars.Var), b, shape...)
	if len(shape) == 0 {
		return t.Reshape()
	}
	return t
}

// resetState has the updater forget a key.
func (s *Server) resetState(key string) {
	if u, ok := s.cfg.Updater.(interface{ Reset(key string) }); ok {
		u.Reset(key)
	}
}
