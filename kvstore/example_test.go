package kvstore_test

import (
	"context"
	"fmt"
	"os"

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

func ExampleStore_WithKeepOnFailure() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})
	defer e.Close(ctx)
	store, _ := kvstore.New(ctx, e, kvstore.Config{})
	defer store.Close(ctx)
	w, grad := tensor.Wrap([]float32{10}), tensor.Wrap([]float32{1, 2})

	store.Init(ctx, "w", w)
	store.WithKeepOnFailure().PushPull(ctx, "w", w, grad)
	fmt.Println(e.WaitAll(ctx))
	fmt.Println(e.Wait(ctx, w), tensor.Data[float32](w))
	// Output:
	// op "pushpull w": mismatch: key "w" holds float32[1], not float32[2]
	// <nil> [10]
}

func Example_sparseTable() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})
	defer e.Close(ctx)
	dir, _ := os.MkdirTemp("", "table")
	defer func() { _ = os.RemoveAll(dir) }()
	sgd, _ := optim.NewSGD(optim.Config{LearningRate: 0.5})
	store, _ := kvstore.New(ctx, e, kvstore.Config{Updater: sgd, Dir: dir})
	defer store.Close(ctx)
	indices := tensor.Wrap([]int64{99_999, 7})
	grads, rows := tensor.Wrap([]float32{2, 4, 6, 8}, 2, 2), tensor.New[float32](2, 2)

	store.InitTable(ctx, "embedding", tensor.F32, 100_000, 2) // on the servers; no worker holds it
	store.PushRows(ctx, "embedding", grads, indices)          // row i of grads is for row indices[i]
	store.LookUpRows(ctx, "embedding", rows, indices)         // and so is row i of rows
	err := e.Wait(ctx, rows)
	fmt.Println(tensor.Data[float32](rows), err)

	_, err = store.Save(ctx, kvstore.CheckpointInfo{Iteration: 100}, 3) // keeps the newest 3
	fmt.Println(err)
	saved, damaged, err := store.LoadLatest(ctx)
	fmt.Println(saved.Iteration, damaged, err)
	// Output:
	// [-1 -2 -3 -4] <nil>
	// <nil>
	// 100 [] <nil>
}
