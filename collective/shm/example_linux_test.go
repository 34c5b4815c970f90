package shm_test

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/shm"
	"github.com/varflow/varflow/tensor"
)

// collective.Init opens this back end by itself. Here a group that exists already carries the start-up bytes.
func ExampleOpen() {
	err := collective.RunLocal(context.Background(), 2, func(ctx context.Context, first *collective.Group) error {
		end, err := shm.Open(ctx, backend.Job{Rank: first.Rank(), Size: first.Size(), Swap: backend.SwapThrough(first.Backend())})
		if err != nil {
			return err
		}
		g := collective.New(end)
		defer g.Close()
		x := []int32{int32(10 + g.Rank())}
		if err = g.Broadcast(ctx, tensor.BufferOf(x), 1); g.Rank() == 0 {
			fmt.Println(x)
		}
		return err
	})
	fmt.Println(err)
	// Output:
	// [11]
	// <nil>
}
