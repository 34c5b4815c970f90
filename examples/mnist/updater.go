package main

import (
	"context"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

// updater turns the ranks' gradients into new weights on all of them. Its methods are called on all ranks.
type updater interface {
	// start begins from rank 0's weights.
	start(ctx context.Context)
	step(ctx context.Context)
	// snapshot returns the weights under their names and the optimizer's state, at least on rank 0.
	snapshot(ctx context.Context) (map[string]*tensor.Tensor, error)
	// loadTarget returns the tensors that a checkpoint is loaded into, and useLoaded goes on from them.
	loadTarget() map[string]*tensor.Tensor
	useLoaded(ctx context.Context) error
	close(ctx context.Context) error
}

// horovodUpdater all-reduces the gradients, and steps on every rank.
type horovodUpdater struct {
	e         *engine.Engine
	hvd       *horovod.Session
	optimizer *horovod.Optimizer
	params    []horovod.Parameter
	live      map[string]*tensor.Tensor
}

func newHorovodUpdater(e *engine.Engine, hvd *horovod.Session, cfg optim.Config, params []horovod.Parameter) (updater, error) {
	sgd, err := optim.NewSGD(cfg)
	if err != nil {
		return nil, err
	}
	// The ranks sum the gradients of their images, so Postscale gives the mean over the whole batch. Unlike the
	// optimizer's own Rescale, it comes before any ClipNorm.
	optimizer, err := horovod.NewOptimizer(hvd, sgd, params, horovod.OptimizerConfig{
		ReduceOp: collective.Sum, Options: []horovod.Option{horovod.Postscale(1.0 / batchSize)},
	})
	if err != nil {
		return nil, err
	}
	live, err := horovod.State(sgd, params) // named as in a kvstore's snapshot, so either updater can resume the other's run
	return &horovodUpdater{e, hvd, optimizer, params, live}, err
}

func (u *horovodUpdater) start(ctx context.Context) { u.hvd.BroadcastParameters(ctx, u.params, 0) }

func (u *horovodUpdater) step(ctx context.Context) { u.optimizer.Step(ctx) }

func (u *horovodUpdater) snapshot(context.Context) (map[string]*tensor.Tensor, error) {
	return u.live, nil
}

func (u *horovodUpdater) loadTarget() map[string]*tensor.Tensor { return u.live }

func (*horovodUpdater) useLoaded(context.Context) error { return nil }

func (*horovodUpdater) close(context.Context) error { return nil }

// storeUpdater pushes the gradients to a kvstore, whose servers step, and pulls the weights.
type storeUpdater struct {
	e      *engine.Engine
	store  *kvstore.Store
	params []horovod.Parameter
	loaded map[string]*tensor.Tensor // the weights, and room for the state that the servers are to get
}

func newStoreUpdater(ctx context.Context, e *engine.Engine, g *collective.Group, cfg optim.Config, params []horovod.Parameter) (updater, error) {
	cfg.Rescale = 1.0 / batchSize // the servers get the sum over the whole batch
	sgd, err := optim.NewSGD(cfg)
	if err != nil {
		return nil, err
	}
	twin, _ := optim.NewSGD(cfg) // only for the names and shapes of its state, since sgd's is the server's
	loaded, err := horovod.State(twin, params)
	if err != nil {
		return nil, err
	}
	store, err := kvstore.New(ctx, e, kvstore.Config{Group: g, Updater: sgd})
	return &storeUpdater{e, store, params, loaded}, err
}

func (u *storeUpdater) start(ctx context.Context) {
	for _, p := range u.params {
		u.store.Broadcast(ctx, p.Name, p.Value, p.Value)
	}
}

func (u *storeUpdater) step(ctx context.Context) {
	store := u.store.WithKeepOnFailure() // A step that fails leaves the weights good.
	for i, p := range u.params {
		store.WithPriority(len(u.params)-i).PushPull(ctx, p.Name, p.Value, p.Grad)
	}
}

func (u *storeUpdater) snapshot(ctx context.Context) (map[string]*tensor.Tensor, error) {
	return u.store.Snapshot(ctx)
}

func (u *storeUpdater) loadTarget() map[string]*tensor.Tensor { return u.loaded }

func (u *storeUpdater) useLoaded(ctx context.Context) error { return u.store.Restore(ctx, u.loaded) }

func (u *storeUpdater) close(ctx context.Context) error { return u.store.Close(ctx) }
