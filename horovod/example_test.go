package horovod_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func ExampleNew() {
	err := collective.RunLocal(context.Background(), 2, func(ctx context.Context, g *collective.Group) error {
		e, _ := engine.New(engine.Config{})
		defer e.Close(ctx)
		loss := tensor.Wrap([]float32{float32(g.Rank())})

		hvd, err := horovod.New(ctx, e, g, horovod.Config{})
		if err != nil {
			return err
		}
		defer hvd.Close(ctx)
		hvd.AllReduce(ctx, "loss", loss, loss, collective.Average) // an op, so this does not wait
		err = e.Wait(ctx, loss)

		fmt.Println(tensor.Data[float32](loss))
		return err
	})
	fmt.Println(err)
	// Output:
	// [0.5]
	// [0.5]
	// <nil>
}

func ExampleOptimizer() {
	err := collective.RunLocal(context.Background(), 2, func(ctx context.Context, g *collective.Group) error {
		e, _ := engine.New(engine.Config{})
		defer e.Close(ctx)
		hvd, _ := horovod.New(ctx, e, g, horovod.Config{})
		defer hvd.Close(ctx)
		sgd, _ := optim.NewSGD(optim.Config{LearningRate: 0.5})
		w, grad := tensor.Wrap([]float32{float32(10 + g.Rank())}), tensor.New[float32](1)
		backward := func() { linalg.Fill(ctx, e, grad, float64(1+2*g.Rank())) }

		params := []horovod.Parameter{{Name: "w", Value: w, Grad: grad}}
		optimizer, err := horovod.NewOptimizer(hvd, sgd, params, horovod.OptimizerConfig{ReduceOp: collective.Average})
		if err != nil {
			return err
		}
		hvd.BroadcastParameters(ctx, params, 0)
		for range 3 {
			backward()
			optimizer.Step(ctx)
		}
		err = optimizer.Wait(ctx)

		fmt.Println(tensor.Data[float32](w))
		return err
	})
	fmt.Println(err)
	// Output:
	// [7]
	// [7]
	// <nil>
}

func ExampleOptimizer_LossScale() {
	const gradient = 1 // 65,536 times this is too large for float16
	err := collective.RunLocal(context.Background(), 1, func(ctx context.Context, g *collective.Group) error {
		e, _ := engine.New(engine.Config{})
		defer e.Close(ctx)
		hvd, _ := horovod.New(ctx, e, g, horovod.Config{})
		defer hvd.Close(ctx)
		sgd, _ := optim.NewSGD(optim.Config{LearningRate: 0.5})
		w, grad := tensor.Wrap([]float32{10}), tensor.New[tensor.Float16](1)
		params := []horovod.Parameter{{Name: "w", Value: w, Grad: grad}}
		optimizer, err := horovod.NewOptimizer(hvd, sgd, params, horovod.OptimizerConfig{LossScaling: &horovod.LossScaleConfig{}})
		if err != nil {
			return err
		}
		scale, outcome, norm := optimizer.LossScale(), optimizer.Outcome(), optimizer.GradNorm()
		backward := func(context.Context) error {
			tensor.Data[tensor.Float16](grad)[0] = tensor.ToFloat16(float32(gradient * scale.Value()))
			return nil
		}
		report := func(context.Context) error {
			fmt.Println(outcome.Applied(), tensor.Data[float64](norm), tensor.Data[float32](w))
			return nil
		}

		for range 3 {
			e.Push(ctx, ops.Op{Name: "backward", Run: backward}, vars.Read(scale), vars.Overwrite(grad))
			optimizer.Step(ctx)
			e.Push(ctx, ops.Op{Name: "report", Run: report}, vars.Read(outcome), vars.Read(norm), vars.Read(w))
		}
		return e.WaitAll(ctx)
	})
	fmt.Println(err)
	// Output:
	// false [+Inf] [10]
	// true [1] [9.5]
	// true [1] [9]
	// <nil>
}

// Each rank is a stage of a pipeline. All micro-batches are pushed at once, and the stages work on different ones at the same
// time. One that fails does not shift those that follow.
func ExampleSession_Send() {
	const stages, microBatches = 3, 4
	err := collective.RunLocal(context.Background(), stages, func(ctx context.Context, g *collective.Group) error {
		e, _ := engine.New(engine.Config{})
		defer e.Close(ctx)
		hvd, _ := horovod.New(ctx, e, g, horovod.Config{})
		defer hvd.Close(ctx)
		stage := hvd.Rank()
		load := func(x *tensor.Tensor, i int) {
			e.Push(ctx, ops.Op{Name: "load", Run: func(context.Context) error {
				if i == 1 {
					return errors.New("bad sample")
				}
				tensor.Data[float32](x)[0] = float32(i + 1)
				return nil
			}}, vars.Overwrite(x))
		}

		var activations []*tensor.Tensor
		for i := range microBatches {
			x := tensor.New[float32](1)
			if stage == 0 {
				load(x, i)
			} else {
				hvd.Recv(ctx, "activations", x, stage-1)
			}
			linalg.Scale(ctx, e, x, 10)
			if stage < stages-1 {
				hvd.Send(ctx, "activations", x, stage+1)
			}
			activations = append(activations, x)
		}

		for _, x := range activations {
			switch err := e.Wait(ctx, x); {
			case stage < stages-1:
			case err != nil:
				fmt.Println(err)
			default:
				fmt.Println(tensor.Data[float32](x))
			}
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// [1000]
	// op "recv activations": rank 1: op "recv activations": rank 0: op "load": bad sample
	// [3000]
	// [4000]
	// <nil>
}

// Each rank updates only its own rows of the weights, and then gets the others'.
func ExampleSession_AllGatherInto() {
	const rows, rate = 3, 0.5
	err := collective.RunLocal(context.Background(), 2, func(ctx context.Context, g *collective.Group) error {
		e, _ := engine.New(engine.Config{})
		defer e.Close(ctx)
		hvd, _ := horovod.New(ctx, e, g, horovod.Config{})
		defer hvd.Close(ctx)
		w, grad := tensor.Wrap([]float32{10, 20, 30}), tensor.New[float32](rows)
		linalg.Fill(ctx, e, grad, float64(1+2*g.Rank()))

		from, to := hvd.Share(rows)
		hvd.ReduceScatter(ctx, "grad", grad.Slice(from, to), grad, collective.Average)
		linalg.Axpy(ctx, e, w.Slice(from, to), -rate, grad.Slice(from, to))
		hvd.AllGatherInto(ctx, "w", w, w.Slice(from, to))

		err := e.Wait(ctx, w)
		fmt.Println(tensor.Data[float32](w))
		return err
	})
	fmt.Println(err)
	// Output:
	// [9 19 29]
	// [9 19 29]
	// <nil>
}

func ExampleWithStep() {
	_ = collective.RunLocal(context.Background(), 2, func(ctx context.Context, g *collective.Group) error {
		e, _ := engine.New(engine.Config{})
		defer e.Close(ctx)
		hvd, _ := horovod.New(ctx, e, g, horovod.Config{})
		defer hvd.Close(ctx)

		for step := range 100 {
			if step == 20 && g.Rank() == 1 {
				continue // a bug
			}
			loss := tensor.New[float32](1)
			stepCtx := horovod.WithStep(ctx, step)
			hvd.AllReduce(stepCtx, "loss", loss, loss, collective.Average)
			if err := e.Wait(ctx, loss); err != nil {
				fmt.Println(err)
				break
			}
		}
		return nil
	})
	// Output:
	// op "allreduce loss": mismatch: rank 0 is at step 20, and rank 1 is at step 21
	// op "allreduce loss": mismatch: rank 0 is at step 20, and rank 1 is at step 21
}
