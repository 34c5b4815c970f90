package staging

import (
	"fmt"
	"slices"
	"strings"

	"github.com/varflow/varflow/tensor"
)

// NamedTensor is a tensor of a model, with the name by which its user knows it.
type NamedTensor struct {
	Name   string
	Tensor *tensor.Tensor
}

// Prepare is [PrepareTensors] with an error that has the name.
func (n NamedTensor) Prepare() error {
	if err := PrepareTensors(n.Tensor); err != nil {
		return fmt.Errorf("the tensor %q: %w", n.Name, err)
	}
	return nil
}

// DeviceTensors is those tensors of a model that are on a device. They are sorted, so that an error always names the same one.
type DeviceTensors []NamedTensor

// DeviceTensorsOf returns nil for a model on the host.
func DeviceTensorsOf(model map[string]*tensor.Tensor) (found DeviceTensors) {
	for name, t := range model {
		if t.OnDevice() {
			found = append(found, NamedTensor{name, t})
		}
	}
	slices.SortFunc(found, func(a, b NamedTensor) int { return strings.Compare(a.Name, b.Name) })
	return found
}

// Prepare returns the error of the first that cannot be used.
func (all DeviceTensors) Prepare() error {
	for _, one := range all {
		if err := one.Prepare(); err != nil {
			return err
		}
	}
	return nil
}
