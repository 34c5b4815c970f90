package kvstore_test

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

func Example_distributed() {
	err := collective.RunLocal(context.Background(), 2, func(ctx context.Context, g *collective.Group) error {
		e, _ := engine.New(engine.Config{})
		defer e.Close(ctx)
		sgd, _ := optim.NewSGD(optim.Config{LearningRate: 0.5})
		w, grad := tensor.Wrap([]float32{float32(10 + g.Rank())}), tensor.Wrap([]float32{float32(1 + 2*g.Rank())})

		store, err := kvstore.New(ctx, e, kvstore.Config{Group: g, Updater: sgd})
		if err != nil {
			return err
		}
		defer store.Close(ctx)
		store.Broadcast(ctx, "w", w, w)   // rank 0's value wins
		store.PushPull(ctx, "w", w, grad) // the server steps on the sum of the ranks' gradients
		err = e.Wait(ctx, w)

		fmt.Println(tensor.Data[float32](w))
		return err
	})
	fmt.Println(err)
	// Output:
	// [8]
	// [8]
	// <nil>
}
