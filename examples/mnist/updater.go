package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// updater turns the ranks' gradients into new weights on all of them. Its methods are called on all ranks.
type updater interface {
	// start begins from rank 0's weights.
	start(ctx context.Context)
	step(ctx context.Context)
	// snapshot returns, on rank 0, the weights under their names and the optimizer's state, when no step is pending.
	snapshot(ctx context.Context) (map[string]*tensor.Tensor, error)
	restore(ctx context.Context, snapshot map[string]*tensor.Tensor) error
	close(ctx context.Context) error
}

// horovodUpdater all-reduces the gradients, and steps on every rank.
type horovodUpdater struct {
	e         *engine.Engine
	hvd       *horovod.Session
	optimizer *horovod.Optimizer
	params    []horovod.Parameter
	state     map[string]*tensor.Tensor
}

func newHorovodUpdater(e *engine.Engine, hvd *horovod.Session, sgd *optim.Optimizer, params []horovod.Parameter) (updater, error) {
	optimizer, err := horovod.NewOptimizer(hvd, sgd, params, horovod.OptimizerConfig{ReduceOp: collective.Sum})
	u := &horovodUpdater{e, hvd, optimizer, params, map[string]*tensor.Tensor{}}
	for _, p := range params {
		state, stateErr := sgd.State(p.Name, p.Value)
		u.state[p.Name], err = p.Value, cmp.Or(err, stateErr)
		for i, t := range state {
			u.state[kvstore.StateName(p.Name, i)] = t // so that either updater can resume the other's run
		}
	}
	return u, err
}

func (u *horovodUpdater) start(ctx context.Context) { u.hvd.BroadcastParameters(ctx, u.params, 0) }

func (u *horovodUpdater) step(ctx context.Context) { u.optimizer.Step(ctx) }

func (u *horovodUpdater) snapshot(ctx context.Context) (map[string]*tensor.Tensor, error) {
	return u.state, u.e.WaitAll(ctx)
}

func (u *horovodUpdater) restore(ctx context.Context, snapshot map[string]*tensor.Tensor) error {
	for name, t := range u.state {
		if snapshot[name] == nil {
			return fmt.Errorf("it lacks the tensor %q", name)
		}
		linalg.Copy(ctx, u.e, t, snapshot[name])
	}
	return u.e.WaitAll(ctx)
}

func (*horovodUpdater) close(context.Context) error { return nil }

// storeUpdater pushes the gradients to a kvstore, whose servers step, and pulls the weights.
type storeUpdater struct {
	e      *engine.Engine
	store  *kvstore.Store
	params []horovod.Parameter
}

func newStoreUpdater(ctx context.Context, e *engine.Engine, g *collective.Group, sgd *optim.Optimizer, params []horovod.Parameter) (updater, error) {
	store, err := kvstore.New(ctx, e, kvstore.Config{Group: g, Updater: sgd})
	return &storeUpdater{e, store, params}, err
}

func (u *storeUpdater) start(ctx context.Context) {
	for _, p := range u.params {
		u.store.Broadcast(ctx, p.Name, p.Value, p.Value)
	}
}

// step pulls into each gradient's memory, and not into the weights, which a pull of a failed round would fail.
func (u *storeUpdater) step(ctx context.Context) {
	for i, p := range u.params {
		u.store.WithPriority(len(u.params)-i).PushPull(ctx, p.Name, p.Grad, p.Grad)
		u.e.Push(ctx, ops.Op{Name: "take " + p.Name, Run: func(context.Context) error {
			copy(tensor.Data[float32](p.Value), tensor.Data[float32](p.Grad))
			return nil
		}}, vars.Read(p.Grad), vars.Update(p.Value))
	}
}

func (u *storeUpdater) snapshot(ctx context.Context) (map[string]*tensor.Tensor, error) {
	return u.store.Snapshot(ctx)
}

func (u *storeUpdater) restore(ctx context.Context, snapshot map[string]*tensor.Tensor) error {
	err := u.store.Restore(ctx, snapshot)
	for _, p := range u.params {
		u.store.Pull(ctx, p.Name, p.Value)
	}
	return cmp.Or(err, u.e.WaitAll(ctx))
}

func (u *storeUpdater) close(ctx context.Context) error { return u.store.Close(ctx) }
