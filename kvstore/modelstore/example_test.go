package modelstore_test

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/varflow/varflow/kvstore/modelstore"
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
