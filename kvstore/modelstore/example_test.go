package modelstore_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
)

func ExampleSave() {
	dir, _ := os.MkdirTemp("", "checkpoints")
	defer func() { _ = os.RemoveAll(dir) }()
	step, tensors := 100, map[string]*tensor.Tensor{"w": tensor.Wrap([]float32{1, 2})}

	path, err := modelstore.Save(dir, &modelstore.Checkpoint{Iteration: step, Tensors: tensors}, 2) // keeps two
	if err != nil {
		panic(err)
	}
	latest, damaged, err := modelstore.Latest(dir) // nil if there is none

	fmt.Println(filepath.Ext(path), latest.Iteration, tensor.Data[float32](latest.Tensors["w"]), damaged, err)
	// Output: .safetensors 100 [1 2] [] <nil>
}

func ExampleFolder() {
	dir, _ := os.MkdirTemp("", "checkpoints")
	defer func() { _ = os.RemoveAll(dir) }()

	// run starts with a weight of 1, and doubles it at each step.
	run := func(ctx context.Context, steps int) error {
		e, _ := engine.New(engine.Config{})
		defer e.Close(ctx)
		state := map[string]*tensor.Tensor{"w": tensor.Wrap([]float32{1})}
		train := func(ctx context.Context) { linalg.Scale(ctx, e, state["w"], 2) }

		folder, err := modelstore.NewFolder(ctx, e, dir, modelstore.FolderConfig{Keep: 2})
		if err != nil {
			return err
		}
		loaded := folder.LoadLatest(ctx, state)
		if err := e.Wait(ctx, loaded); err != nil && !errors.Is(err, modelstore.ErrNoCheckpoint) {
			return err
		}
		for step := loaded.Iteration() + 1; step <= steps; step++ {
			train(ctx)
			folder.Save(ctx, &modelstore.Checkpoint{Iteration: step, Tensors: state}) // does not wait
		}
		return e.WaitAll(ctx) // has the error of any save
	}
	fmt.Println(run(context.Background(), 3), run(context.Background(), 5))
	latest, _, _ := modelstore.Latest(dir)
	fmt.Println(latest.Iteration, tensor.Data[float32](latest.Tensors["w"]))
	// Output:
	// <nil> <nil>
	// 5 [32]
}

func ExampleLoadInto() {
	ctx, path := context.Background(), "testdata/sharded/model.safetensors.index.json"
	e, _ := engine.New(engine.Config{})
	defer e.Close(ctx)
	weights := map[string]*tensor.Tensor{"a": tensor.New[float32](2), "b": tensor.New[float32](3)}

	loaded := modelstore.LoadInto(ctx, e, path, weights)

	fmt.Println(errors.Unwrap(e.Wait(ctx, loaded)))
	fmt.Println(e.Wait(ctx, weights["a"]), tensor.Data[float32](weights["a"]))
	// Output:
	// mismatch: testdata/sharded/model.safetensors.index.json does not fit the tensors: "b" is float32[2] in the file, not float32[3]
	// <nil> [0 0]
}
