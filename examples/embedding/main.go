package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"

	"github.com/varflow/varflow/collective"
	_ "github.com/varflow/varflow/collective/mpi"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// so that it runs under mpirun too

const (
	rows, width = 1000, 8
	batch       = 256 // for each rank
	steps       = 100
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "embedding:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	rank := func(ctx context.Context, g *collective.Group) error {
		e, err := engine.New(engine.Config{})
		if err != nil {
			return err
		}
		hvd, err := horovod.New(ctx, e, g, horovod.Config{})
		if err == nil {
			err = errors.Join(train(ctx, e, hvd, out), hvd.Close(ctx))
		}
		return cmp.Or(err, e.Close(ctx))
	}
	g, err := collective.Init(ctx, collective.Config{})
	if err != nil {
		return err
	}
	if g.BackendName() == "local" {
		err = collective.RunLocal(ctx, 3, rank)
	} else {
		err = rank(ctx, g)
	}
	return errors.Join(err, g.CloseWithError(err))
}

// target is what the table is to learn.
func target(row int32, column int) float32 {
	return float32(math.Sin(float64(row) * float64(column+1)))
}

func train(ctx context.Context, e *engine.Engine, hvd *horovod.Session, out io.Writer) error {
	start := func(rank int) int { return rows * rank * rank / (hvd.Size() * hvd.Size()) }
	held := start(hvd.Rank()+1) - start(hvd.Rank())
	table, dTable := tensor.New[float32](held, width), tensor.New[float32](held, width)
	indices, vectors, loss := tensor.New[int32](batch), tensor.New[float32](batch, width), tensor.New[float64]()

	random := rand.New(rand.NewPCG(1, uint64(hvd.Rank())))
	sample := ops.Op{Name: "sample", Run: func(context.Context) error {
		for i := range batch {
			tensor.Data[int32](indices)[i] = random.Int32N(rows)
		}
		return nil
	}}
	// The loss is half the squared distance from the targets, so its gradient is the difference, which replaces vectors.
	compare := ops.Op{Name: "loss", Run: func(context.Context) error {
		x, sum := tensor.Data[float32](vectors), 0.0
		for i := range x {
			x[i] -= target(tensor.Data[int32](indices)[i/width], i%width)
			sum += float64(x[i]*x[i]) / 2
		}
		tensor.Data[float64](loss)[0] = sum / batch
		return nil
	}}
	sgd, err := optim.NewSGD(optim.Config{LearningRate: 0.5 / float64(hvd.Size())})
	if err != nil {
		return err
	}

	for step := range steps + 1 {
		e.Push(ctx, sample, vars.Overwrite(indices))
		hvd.Gather(ctx, "forward", vectors, table, indices)
		e.Push(ctx, compare, vars.Read(indices), vars.Write(vectors), vars.Overwrite(loss))
		hvd.Scatter(ctx, "backward", dTable, vectors, indices)
		sgd.Step(ctx, e, "table", table, dTable)

		if step%25 == 0 {
			hvd.AllReduce(ctx, "loss", loss, loss, collective.Average)
			if err := e.Wait(ctx, loss); err != nil {
				return err
			}
			if hvd.Rank() == 0 {
				fmt.Fprintf(out, "step %3d: loss %.4f\n", step, tensor.Data[float64](loss)[0])
			}
		}
	}
	return nil
}
