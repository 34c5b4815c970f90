package main

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func main() {
	if err := collective.RunLocal(context.Background(), 2, runRank); err != nil {
		log.Fatal(err)
	}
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

	grad := tensor.New[float32](1)
	for step := 1; step <= 3; step++ {
		backward := func(context.Context) error {
			if step == 2 && g.Rank() == 1 {
				return io.ErrUnexpectedEOF
			}
			tensor.Data[float32](grad)[0] = float32(10*step + g.Rank())
			return nil
		}
		e.Push(ctx, ops.Op{Name: "backward", Run: backward}, vars.Overwrite(grad))
		hvd.AllReduce(ctx, "grad", grad, grad, collective.Average)

		err := e.Wait(ctx, grad)
		switch {
		case g.Rank() != 0: // it has the same result, and leaves the printing to rank 0
		case err != nil:
			fmt.Printf("step %d: %v\n", step, err)
		default:
			fmt.Printf("step %d: average %v\n", step, tensor.Data[float32](grad))
		}
	}
	return e.WaitAll(ctx)
}
