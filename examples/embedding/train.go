package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

const (
	rows, width = 1000, 8
	batch       = 256 // for each rank
	// reportEvery is the number of steps between two reports of the loss, and between two checkpoints.
	reportEvery = 25
)

// target is what the table is to learn.
func target(row int32, column int) float32 {
	return float32(math.Sin(float64(row) * float64(column+1)))
}

func train(ctx context.Context, e *engine.Engine, g *collective.Group, hvd *horovod.Session, opts options, out io.Writer) error {
	start := func(rank int) int { return rows * rank * rank / (hvd.Size() * hvd.Size()) }
	held := start(hvd.Rank()+1) - start(hvd.Rank())
	table, dTable := tensor.New[float32](held, width), tensor.New[float32](held, width)
	indices, vectors, loss := tensor.New[int32](batch), tensor.New[float32](batch, width), tensor.New[float64]()
	sgd, err := optim.NewSGD(optim.Config{LearningRate: 0.5 / float64(hvd.Size())})
	if err != nil {
		return err
	}
	state, err := horovod.State(sgd, []horovod.Parameter{{Name: "table", Value: table, Grad: dTable}})
	if err != nil {
		return err
	}
	checkpoints, first, err := resume(ctx, e, g, opts.checkpoint, state)
	if err != nil {
		return err
	}

	for step := first; step <= opts.steps; step++ {
		e.Push(ctx, sample(indices, step, hvd.Rank()), vars.Overwrite(indices))
		hvd.Gather(ctx, "forward", vectors, table, indices)
		e.Push(ctx, compare(loss, vectors, indices), vars.Read(indices), vars.Write(vectors), vars.Overwrite(loss))
		hvd.Scatter(ctx, "backward", dTable, vectors, indices)
		sgd.Step(ctx, e, "table", table, dTable)
		if step%reportEvery != 0 {
			continue
		}

		if checkpoints != nil {
			checkpoints.Save(ctx, &modelstore.Checkpoint{Iteration: step, Tensors: state}, dTable)
		}
		hvd.AllReduce(ctx, "loss", loss, loss, collective.Average)
		if err := e.Wait(ctx, loss); err != nil {
			return err
		}
		if hvd.Rank() == 0 {
			fmt.Fprintf(out, "step %3d: loss %.4f\n", step, tensor.Data[float64](loss)[0])
		}
	}
	return nil
}

// resume loads this rank's rows of the latest checkpoint in dir, if there is one, and returns the first step to run.
func resume(ctx context.Context, e *engine.Engine, g *collective.Group, dir string, state map[string]*tensor.Tensor) (*modelstore.Folder, int, error) {
	if dir == "" {
		return nil, 0, nil
	}
	checkpoints, err := modelstore.NewFolder(ctx, e, dir, modelstore.FolderConfig{Keep: 2, Group: g, Sharded: []string{"table"}})
	if err != nil {
		return nil, 0, err
	}
	loaded := checkpoints.LoadLatest(ctx, state)
	if err = e.Wait(ctx, loaded); errors.Is(err, modelstore.ErrNoCheckpoint) {
		return checkpoints, 0, nil
	}
	return checkpoints, loaded.Iteration() + 1, err
}

// sample picks a rank's batch. It depends only on the step, so a run that resumes goes on as it would have.
func sample(indices *tensor.Tensor, step, rank int) ops.Op {
	return ops.Op{Name: "sample", Run: func(context.Context) error {
		random := rand.New(rand.NewPCG(uint64(step), uint64(rank)))
		for i := range batch {
			tensor.Data[int32](indices)[i] = random.Int32N(rows)
		}
		return nil
	}}
}

// compare takes the loss, which is half the squared distance from the targets. So its gradient is the difference, which
// replaces vectors.
func compare(loss, vectors, indices *tensor.Tensor) ops.Op {
	return ops.Op{Name: "loss", Run: func(context.Context) error {
		x, sum := tensor.Data[float32](vectors), 0.0
		for i := range x {
			x[i] -= target(tensor.Data[int32](indices)[i/width], i%width)
			sum += float64(x[i]*x[i]) / 2
		}
		tensor.Data[float64](loss)[0] = sum / batch
		return nil
	}}
}
