package modelstore

import (
	"fmt"
	"slices"
	"strings"

	"github.com/varflow/varflow/internal/staging"
	"github.com/varflow/varflow/tensor"
)

// deviceTensors is those tensors of a model that are on a device. They are sorted, so that an error always names the same one.
type deviceTensors []namedTensor

type namedTensor struct {
	name   string
	tensor *tensor.Tensor
}

func deviceTensorsOf(model map[string]*tensor.Tensor) (found deviceTensors) {
	for name, t := range model {
		if t.OnDevice() {
			found = append(found, namedTensor{name, t})
		}
	}
	slices.SortFunc(found, func(a, b namedTensor) int { return strings.Compare(a.name, b.name) })
	return found
}

// prepare gives memory to those that no op has used yet. It changes no value, and fails if one of them cannot be used.
func (all deviceTensors) prepare() error {
	for _, one := range all {
		if err := staging.PrepareTensors(one.tensor); err != nil {
			return fmt.Errorf("the tensor %q: %w", one.name, err)
		}
	}
	return nil
}
