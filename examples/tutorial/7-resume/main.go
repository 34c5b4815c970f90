package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

var (
	dir      = flag.String("dir", "checkpoints", "`folder` to save in and resume from")
	lastStep = flag.Int("steps", 40, "the last step")
)

func main() {
	flag.Parse()
	if err := collective.RunLocal(context.Background(), 2, runRank); err != nil {
		log.Fatal(err)
	}
}

// backward returns an op that takes the gradient of w[0]*x + w[1] at one point of the line y = 2x + 1.
// The point depends only on the step and the rank, so a resumed run sees the data that an unbroken one would.
func backward(weights, gradient *tensor.Tensor, step, rank int) ops.Op {
	return ops.Op{Name: "backward", Run: func(context.Context) error {
		w, grad := tensor.Data[float32](weights), tensor.Data[float32](gradient)
		x := float32((2*step+rank)%5 - 2)
		miss := w[0]*x + w[1] - (2*x + 1)
		grad[0], grad[1] = miss*x, miss
		return nil
	}}
}

func runRank(ctx context.Context, g *collective.Group) error {
	e, err := engine.New(engine.Config{})
	if err != nil {
		return err
	}
	defer e.Close(ctx)
	hvd, err := horovod.New(ctx, e, g, horovod.Config{})
	if err != nil {
		return err
	}
	defer hvd.Close(ctx)

	// The model and its optimizer.
	w, grad := tensor.New[float32](2), tensor.New[float32](2)
	params := []horovod.Parameter{{Name: "w", Value: w, Grad: grad}}
	sgd, err := optim.NewSGD(optim.Config{LearningRate: 0.05, Momentum: 0.5})
	if err != nil {
		return err
	}
	optimizer, err := horovod.NewOptimizer(hvd, sgd, params, horovod.OptimizerConfig{ReduceOp: collective.Average})
	if err != nil {
		return err
	}

	// Resume, if there is a checkpoint. If not, the iteration is 0.
	state, err := horovod.State(sgd, params)
	if err != nil {
		return err
	}
	folder, err := modelstore.NewFolder(ctx, e, *dir, modelstore.FolderConfig{Keep: 2, Group: g})
	if err != nil {
		return err
	}
	loaded := folder.LoadLatest(ctx, state)
	if err := e.Wait(ctx, loaded); err != nil && !errors.Is(err, modelstore.ErrNoCheckpoint) {
		return err
	}

	// Train. The loop only pushes, so each checkpoint is written while later steps run.
	firstStep := loaded.Iteration() + 1
	for step := firstStep; step <= *lastStep; step++ {
		e.Push(ctx, backward(w, grad, step, g.Rank()), vars.Read(w), vars.Overwrite(grad))
		optimizer.Step(ctx)
		folder.Save(ctx, &modelstore.Checkpoint{Iteration: step, Tensors: state}, optimizer.Outcome())
	}
	if err := e.WaitAll(ctx); err != nil { // has the failure of any step or save
		return err
	}
	if g.Rank() == 0 {
		fmt.Printf("began at step %d, ended with weights %v\n", firstStep, tensor.Data[float32](w))
	}
	return nil
}
