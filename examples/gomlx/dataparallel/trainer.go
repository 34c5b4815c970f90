package dataparallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"
	"github.com/sourcegraph/conc/panics"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
)

// ErrEndOfData is wrapped by the failure of a step for which some rank's dataset had no batch left.
var ErrEndOfData = errors.New("the dataset has ended")

func init() { collective.RegisterError(ErrEndOfData) }

// Config is what train.NewTrainer takes.
type Config struct {
	Backend backends.Backend
	Context *mlcontext.Context
	Model   train.ModelFn
	// Loss may be nil if the model calls train.AddLoss.
	Loss train.LossFn
	// Optimizer must be a train.OptimizeWithGradients, as SGD and Adam are.
	Optimizer optimizers.Interface
	// Name is the name that the trainer uses in the session. "" means "gomlx".
	Name string
}

// Trainer is one rank's share of the training. It is not safe for concurrent use.
type Trainer struct {
	cfg       Config
	session   *horovod.Session
	optimizer train.OptimizeWithGradients
	programs  map[any]*program // by the dataset's spec
	// shared has the variables that the programs use, and tells whether rank 0's value has been taken.
	shared map[*mlcontext.Variable]bool
	broken error // of an update that may have stopped midway
}

// New returns a trainer. All ranks of the session need one, of the same model.
func New(s *horovod.Session, cfg Config) (*Trainer, error) {
	optimizer, ok := cfg.Optimizer.(train.OptimizeWithGradients)
	switch {
	case s == nil || cfg.Backend == nil || cfg.Context == nil || cfg.Model == nil:
		return nil, errors.New("dataparallel: New needs a session, a back end, a context and a model")
	case !ok:
		return nil, fmt.Errorf("dataparallel: the optimizer %T has no UpdateGraphWithGradients", cfg.Optimizer)
	}
	cfg.Name = cmp.Or(cfg.Name, "gomlx")
	return &Trainer{cfg: cfg, session: s, optimizer: optimizer, programs: map[any]*program{}, shared: map[*mlcontext.Variable]bool{}}, nil
}

// Step trains on the next batch of each rank's dataset, and returns the mean of the ranks' losses. All ranks call it.
// With batches of one size, it equals a step of one rank on them all, within rounding.
//
// If the dataset, the model or ctx fails on one rank, Step fails on all with a *collective.RankError that carries the
// cause. No weight has then changed, and the next step works. A dataset that has ended gives [ErrEndOfData].
func (t *Trainer) Step(ctx context.Context, dataset train.Dataset) (loss float64, err error) {
	// Whichever way a rank goes, its next use of the name meets the others', so they all learn of a failure at once.
	b, err := t.prepare(ctx, dataset)
	defer func() { finalize(b.owned) }()
	if fresh := t.unshared(); err == nil && len(fresh) > 0 {
		values, failure := t.broadcast(ctx, fresh)
		if failure != nil {
			return 0, failure
		}
		err = t.adopt(fresh, values)
	}
	var results []*tensors.Tensor
	if err == nil {
		results, err = run(b.gradients, b.arguments)
		defer finalize(results)
	}
	if err != nil {
		return 0, t.fail(ctx, err)
	}
	if err := t.average(ctx, results); err != nil {
		return 0, err
	}
	if _, err := run(b.update, results[1:]); err != nil {
		t.broken = fmt.Errorf("the update failed, so this rank's weights are lost: %w", err)
		return 0, t.broken
	}
	return tensors.ToScalar[float64](results[0]), nil
}

// batch is one step's data, and the program for it.
type batch struct {
	*program
	arguments []*tensors.Tensor // the inputs and then the labels
	owned     []*tensors.Tensor // those, if the dataset has given them away
}

// prepare gets a batch, and its program.
func (t *Trainer) prepare(ctx context.Context, dataset train.Dataset) (b batch, err error) {
	if err := cmp.Or(t.broken, context.Cause(ctx)); err != nil {
		return b, err
	}
	err = try(func() error {
		spec, inputs, labels, err := dataset.Yield()
		if err == io.EOF { //nolint:errorlint // a wrapped one is a fault, such as a short file
			return ErrEndOfData
		} else if err != nil {
			return fmt.Errorf("dataset %q: %w", dataset.Name(), err)
		}
		b.arguments = slices.Concat(inputs, labels)
		if d, ok := dataset.(interface{ FinalizeYieldsAfterUse() bool }); !ok || d.FinalizeYieldsAfterUse() {
			b.owned = b.arguments
		}
		b.program, err = t.program(spec, len(inputs), b.arguments)
		return err
	})
	return b, err
}

// try returns a panic as an error, since that is how GoMLX reports some.
func try(fn func() error) (err error) {
	if crash := panics.Try(func() { err = fn() }); crash != nil {
		return crash.AsError()
	}
	return err
}

func run(exec *mlcontext.Exec, arguments []*tensors.Tensor) (results []*tensors.Tensor, err error) {
	err = try(func() (err error) {
		results, err = exec.Exec(arguments)
		return err
	})
	return results, err
}

// finalize gives the memory back to the back end sooner than the garbage collector would.
func finalize(all []*tensors.Tensor) {
	for _, t := range all {
		if t != nil {
			_ = t.FinalizeAll()
		}
	}
}
