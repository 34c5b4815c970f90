package varflow_test

import (
	"context"
	"fmt"
	"io"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func Example() {
	ctx := context.Background()
	_ = collective.RunLocal(ctx, 3, func(ctx context.Context, g *collective.Group) error {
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

		batch, grad, w := tensor.New[float32](8), tensor.New[float32](8), tensor.New[float32](8)
		fetch := func(_ context.Context, done callback.Done) {
			if g.Rank() == 2 {
				done(io.ErrUnexpectedEOF)
			} else {
				done(nil)
			}
		}
		backward := func(context.Context) error { return nil }
		step := func(context.Context) error { panic("no rank steps on a failed gradient") }

		e.Push(ctx, ops.Op{Name: "load", Async: fetch}, vars.Overwrite(batch))
		e.Push(ctx, ops.Op{Name: "backward", Run: backward}, vars.Read(batch), vars.Read(w), vars.Overwrite(grad))
		hvd.AllReduce(ctx, "grad", grad, grad, collective.Average)
		e.Push(ctx, ops.Op{Name: "step", Run: step}, vars.Read(grad), vars.Update(w))

		err = e.Wait(ctx, grad) // on every rank: op "allreduce grad": rank 2: op "load": unexpected EOF
		fmt.Println(err, "| weights:", e.Wait(ctx, w))
		return nil
	})
	// Output:
	// op "allreduce grad": rank 2: op "load": unexpected EOF | weights: <nil>
	// op "allreduce grad": rank 2: op "load": unexpected EOF | weights: <nil>
	// op "allreduce grad": rank 2: op "load": unexpected EOF | weights: <nil>
}
