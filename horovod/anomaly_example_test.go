package horovod_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Rank 1 takes the logarithm of zero, and rank 0 learns in which op.
func ExampleOptimizer_detectAnomalies() {
	err := collective.RunLocal(context.Background(), 2, func(ctx context.Context, g *collective.Group) error {
		e, _ := engine.New(engine.Config{DetectAnomalies: true})
		defer e.Close(ctx)
		hvd, _ := horovod.New(ctx, e, g, horovod.Config{})
		defer hvd.Close(ctx)
		sgd, _ := optim.NewSGD(optim.Config{LearningRate: 0.5})
		w, grad, loss := tensor.New[float64](1), tensor.New[float64](1), tensor.New[float64](1)
		vars.Of(loss).SetName("loss")
		optimizer, err := horovod.NewOptimizer(hvd, sgd, []horovod.Parameter{{Name: "w", Value: w, Grad: grad}}, horovod.OptimizerConfig{})
		if err != nil {
			return err
		}

		e.Push(ctx, ops.Op{Name: "log", Run: func(context.Context) error {
			tensor.Data[float64](loss)[0] = math.Log(float64(1 - g.Rank()))
			return nil
		}}, vars.Overwrite(loss))
		linalg.Copy(ctx, e, grad, loss)
		optimizer.Step(ctx)

		if err := optimizer.Wait(ctx); g.Rank() == 0 && errors.Is(err, vars.ErrNotFinite) {
			fmt.Println(regexp.MustCompile(`\(.*?\.go:\d+\)`).ReplaceAllString(err.Error(), "(FILE:LINE)"))
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// op "update" (FILE:LINE): op "allreduce grad w": rank 1: op "log" (FILE:LINE): wrote variable "loss": -Inf at [0] of float64[1] is not finite (in 1 of 1 gradients)
	// <nil>
}
