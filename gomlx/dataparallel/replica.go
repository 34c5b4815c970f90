package dataparallel

import (
	"context"
	"errors"
	"fmt"
	"maps"

	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Replica is one rank's model together with its state: a copy of every variable as a tensor, for checkpoints and elastic
// jobs. It belongs to no session, so it keeps its compiled graphs from one view to the next. It and its trainers are not
// safe for concurrent use.
type Replica struct {
	// GoMLX gives a variable new memory at each update, and a tensor's memory never changes. So the state is a copy. An op
	// writes it after each update, and the tensors' versions tell when something else has, such as a checkpoint's load.

	engine *engine.Engine
	model  *model

	state             map[string]*tensor.Tensor
	variables         map[string]*mlcontext.Variable // by the same names
	reads, overwrites []vars.Access                  // of all the state
	// version is the sum of the tensors' versions at which they and the variables were last alike.
	version uint64
}

// NewReplica creates all the variables that training will need, which GoMLX otherwise does only at the first step: the
// weights, the optimizer's moments, the global step and the rest. For that it takes one batch from each of samples, and
// uses only its spec and shapes, so it may have no rows. Give a sample for each spec. It needs no other rank.
//
// Variables that the context has already keep their values, and so do those that a loader of GoMLX's gives it.
func NewReplica(e *engine.Engine, cfg Config, samples ...train.Dataset) (*Replica, error) {
	switch {
	case e == nil || len(samples) == 0:
		return nil, errors.New("dataparallel: NewReplica needs an engine and a sample")
	case cfg.LocalStatistics:
		return nil, errors.New("dataparallel: a replica is the same on all ranks, so it cannot have LocalStatistics")
	}
	m, err := newModel(cfg)
	if err != nil {
		return nil, err
	}
	for i, sample := range samples {
		var b batch
		err := b.read(m, sample, true)
		b.finalize()
		if err != nil {
			return nil, fmt.Errorf("dataparallel: sample %d: %w", i, err)
		}
	}

	m.inState = variableSet{}
	r := &Replica{engine: e, model: m, state: map[string]*tensor.Tensor{}, variables: map[string]*mlcontext.Variable{}}
	for v := range cfg.Context.IterVariables() {
		name, dtype := v.ScopeAndName(), dtypeOf[v.DType()]
		if dtype == 0 {
			return nil, fmt.Errorf("dataparallel: the variable %q is of %v, which a tensor cannot hold", name, v.DType())
		}
		t := tensor.Zeros(dtype, v.Shape().Dimensions...)
		vars.Of(t).SetName(name)
		r.state[name], r.variables[name], m.inState[v] = t, v, true
		r.reads, r.overwrites = append(r.reads, vars.Read(t)), append(r.overwrites, vars.Overwrite(t))
	}
	if err := r.copyToState(); err != nil {
		return nil, fmt.Errorf("dataparallel: %w", err)
	}
	return r, nil
}

// State returns the tensors that a run resumes from, each under its variable's ScopeAndName. Give them to package
// modelstore, or to elastic.Run as Config.State.
//
// Each step leaves them current. After ops have overwritten them, as a load does, the variables take their values at the
// next Step or Eval, or when a trainer is made.
func (r *Replica) State() map[string]*tensor.Tensor { return maps.Clone(r.state) }

// Trainer returns a trainer for a job whose ranks are fixed. All ranks of the session call it, and get rank 0's state.
func (r *Replica) Trainer(ctx context.Context, s *horovod.Session) (*Trainer, error) {
	if s == nil {
		return nil, errors.New("dataparallel: Trainer needs a session")
	}
	t := newTrainer(r.model, s, r)
	if err := t.ranks.settle(ctx, r.share(ctx, t)); err != nil {
		return nil, err
	}
	return t, nil
}

func (r *Replica) share(ctx context.Context, t *Trainer) error {
	if err := t.ready(ctx); err != nil {
		return err
	}
	if err := t.shareVariables(ctx, r.model.inState); err != nil {
		return err
	}
	noUpdate := func() error { return nil }
	if err := r.engine.Do(context.WithoutCancel(ctx), r.updateOp(noUpdate), r.overwrites...); err != nil {
		return err
	}
	return t.ranks.sum(ctx, tensor.NewBuffer(tensor.U8, 1)) // This is where the others learn of a rank's failure above.
}

func (r *Replica) refresh(ctx context.Context) error {
	return r.engine.Do(ctx, func(context.Context) error {
		if r.stateVersion() == r.version {
			return nil
		}
		return r.copyToVariables()
	}, r.reads...)
}

func (r *Replica) endStep(ctx context.Context, failure error, update func() error) error {
	if failure != nil {
		return failure
	}
	// The other ranks take the step now, so this one must not give up with ctx.
	return r.engine.Do(context.WithoutCancel(ctx), r.updateOp(update), r.overwrites...)
}

// updateOp returns the body of an op that changes the variables, and overwrites the state. If that fails, the state holds
// the error, and so is never saved.
func (r *Replica) updateOp(update func() error) func(context.Context) error {
	return func(context.Context) error {
		if err := update(); err != nil {
			return err
		}
		r.version = r.stateVersion() + uint64(len(r.state)) // The end of this op adds one to each.
		return r.copyToState()
	}
}

func (r *Replica) stateVersion() (sum uint64) {
	for _, t := range r.state {
		sum += t.Version()
	}
	return sum
}

func (r *Replica) copyToState() error {
	for name, v := range r.variables {
		value, err := v.Value()
		if err != nil {
			return err
		}
		t := r.state[name]
		if dtypeOf[value.DType()] != t.DType() || value.Size() != t.Len() {
			return fmt.Errorf("the variable %q has become %v, and the state has %v", name, value.Shape(), t)
		}
		if err := copyOut(t.Buffer().Bytes(), value); err != nil {
			return err
		}
	}
	return nil
}

func (r *Replica) copyToVariables() error {
	for name, v := range r.variables {
		if err := setBytes(v, r.state[name].Buffer().Bytes()); err != nil {
			return err
		}
	}
	r.version = r.stateVersion()
	return nil
}
