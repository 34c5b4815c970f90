package dataparallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/gomlx/gomlx/pkg/core/tensors"
	"github.com/gomlx/gomlx/pkg/ml/train"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
)

// ErrEndOfData is wrapped by the failure of a step for which some rank's dataset had no batch left.
var ErrEndOfData = errors.New("the dataset has ended")

func init() { collective.RegisterError(ErrEndOfData) }

var errNoSamples = errors.New("dataparallel: no rank has a sample")

// Trainer is one rank's share of the training in one session. It is not safe for concurrent use.
type Trainer struct {
	model *model
	ranks ranks
	state stateKeeper
	meter meter // of the training metrics

	shared variableSet // those that have had rank 0's value
	broken error       // of an update that may have stopped midway
}

// stateKeeper is what a trainer does about a copy of the variables outside GoMLX.
type stateKeeper interface {
	// refresh gives the variables the values of the copy, if something else has written that.
	refresh(ctx context.Context) error
	// endStep calls update, which changes the variables, unless the step has a failure. It returns the step's outcome.
	endStep(ctx context.Context, failure error, update func() error) error
}

// noState is the stateKeeper of a trainer that has no replica.
type noState struct{}

func (noState) refresh(context.Context) error { return nil }

func (noState) endStep(_ context.Context, failure error, update func() error) error {
	if failure != nil {
		return failure
	}
	return update()
}

// New returns a trainer. All ranks of the session need one, of the same model. Each variable gets rank 0's value when it
// is first used. For checkpoints or an elastic job, use [NewReplica] instead.
func New(s *horovod.Session, cfg Config) (*Trainer, error) {
	if s == nil {
		return nil, errors.New("dataparallel: New needs a session")
	}
	m, err := newModel(cfg)
	if err != nil {
		return nil, err
	}
	return newTrainer(m, s, noState{}), nil
}

func newTrainer(m *model, s *horovod.Session, state stateKeeper) *Trainer {
	return &Trainer{
		model: m, ranks: ranks{s, m.Name}, state: state,
		meter:  meter{model: m, metrics: m.TrainMetrics, training: true},
		shared: variableSet{},
	}
}

// Step trains on the next batch of each rank's dataset, and returns the mean loss over them all. All ranks call it. The
// batches may differ in size, and a rank with no samples yields tensors of no rows. If the model treats each row by itself,
// it equals a step of one process on the whole, within rounding.
//
// If the dataset, the model, a metric or ctx fails on one rank, Step fails on all with a *collective.RankError that
// carries the cause. No variable and no metric has then changed, and the next step works. A dataset that has ended gives
// [ErrEndOfData]. In an elastic job each call is one commit, so such an error also wraps elastic.ErrSkipped.
func (t *Trainer) Step(ctx context.Context, dataset train.Dataset) (loss float64, err error) {
	var b batch
	defer b.finalize()
	loss, got, err := t.combine(ctx, dataset, &b)
	if err := t.state.endStep(ctx, t.ranks.settle(ctx, err), func() error { return t.update(&b) }); err != nil {
		return 0, err
	}
	if err := t.meter.record(got); err != nil {
		return 0, fmt.Errorf("dataparallel: the step is applied, and a metric has failed: %w", err)
	}
	return loss, nil
}

// combine leaves b with the gradients and the changes of all ranks together.
func (t *Trainer) combine(ctx context.Context, dataset train.Dataset, b *batch) (loss float64, got reading, err error) {
	if err := t.ready(ctx); err != nil {
		return 0, got, err
	}
	if err := b.read(t.model, dataset, true); err != nil {
		return 0, got, err
	}
	if err := t.shareVariables(ctx, b.program.common); err != nil {
		return 0, got, err
	}
	if err := b.forward(t.ranks.Rank()); err != nil {
		return 0, got, err
	}

	changed := b.changes.values
	if t.model.LocalStatistics {
		changed = nil
	}
	all, err := t.ranks.addUp(ctx, b, changed)
	if err != nil {
		return 0, got, err
	}
	if all.weight == 0 {
		return 0, got, common(errNoSamples)
	}
	if err := t.ranks.adoptNonFloats(ctx, changed, all); err != nil {
		return 0, got, err
	}
	if got, err = t.meter.measure(ctx, t.ranks, b, all); err != nil {
		return 0, got, err
	}
	return all.loss, got, t.ranks.averageGradients(ctx, b, all)
}

// ready returns why this rank cannot use its variables, or nil.
func (t *Trainer) ready(ctx context.Context) error {
	if err := cmp.Or(t.broken, context.Cause(ctx)); err != nil {
		return err
	}
	return t.state.refresh(ctx)
}

// update is the only part of a step that changes variables. The forward pass's changes come first, since they may include
// the learning rate.
func (t *Trainer) update(b *batch) error {
	err := try(func() error {
		if err := b.changes.apply(); err != nil {
			return err
		}
		_, err := b.program.update.Exec(b.gradients)
		return err
	})
	if err != nil {
		t.broken = fmt.Errorf("the update failed, so this rank's weights are lost: %w", err)
	}
	return t.broken
}

// Metrics returns the values of Config.TrainMetrics, in their order, after the steps since the trainer was made or
// [Trainer.ResetMetrics] was called. It returns nil if there has been no such step. It needs no other rank.
func (t *Trainer) Metrics() []*tensors.Tensor { return t.meter.values() }

// ResetMetrics makes Config.TrainMetrics forget the steps so far, as at the start of an epoch.
func (t *Trainer) ResetMetrics() { t.meter.reset() }
