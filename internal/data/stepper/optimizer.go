package stepper

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Settings are those of optim.Config that all algorithms share, checked, and with their defaults filled in.
type Settings struct {
	LearningRate               float64
	Schedule                   func(step int) float64 // may be nil
	Rescale, Clip, WeightDecay float64
	MasterWeights, Lazy        bool
	ForKey                     func(key string) (KeySettings, error)
}

// KeySettings has the fields of optim.KeyConfig.
type KeySettings struct {
	RateFactor float64
	NoDecay    bool
}

// Optimizer keeps the state of each key, and the state that the keys share. It is safe for concurrent use.
type Optimizer struct {
	Settings
	Rate *Rate
	// LossScale is two float64 for a horovod.Optimizer that scales its loss. They are kept here so that they are saved
	// and broadcast with the rest.
	LossScale *tensor.Tensor
	// LossScalers counts the horovod.Optimizers that have been made to scale their loss. LossScale is the last one's.
	LossScalers atomic.Int64

	algorithm Algorithm

	mu        sync.Mutex
	keys      map[string]*Key
	unstepped map[string]bool
}

// Key is what an optimizer keeps for one tensor of weights.
type Key struct {
	KeySettings
	// Tensors is a count of steps, the algorithm's moments and scalars, and last the remainder of master weights, if any.
	Tensors []*tensor.Tensor

	name           string
	algorithmState []*tensor.Tensor // the moments and scalars
	remainder      tensor.Buffer    // the zero Buffer without master weights
	// The weights that the state was made for.
	dtype tensor.DType
	shape []int
}

// New returns the handle of a new optimizer.
func New(algorithm Algorithm, settings Settings) Handle {
	return Handle{&Optimizer{
		Settings: settings, Rate: newRate(settings.LearningRate), LossScale: tensor.New[float64](2),
		algorithm: algorithm, keys: map[string]*Key{}, unstepped: map[string]bool{},
	}}
}

// Key returns the state of a key, and makes it to fit weights if there is none.
func (o *Optimizer) Key(name string, weights *tensor.Tensor) (*Key, error) {
	k, settings, err := o.find(name, weights)
	if err != nil {
		return nil, err
	}
	if k == nil {
		k = o.addKey(name, settings, weights)
	}
	return k, o.checkFit(k, weights)
}

// CheckKey returns the error that Key would, and makes no state.
func (o *Optimizer) CheckKey(name string, weights *tensor.Tensor) error {
	k, _, err := o.find(name, weights)
	if k == nil {
		return err
	}
	return o.checkFit(k, weights)
}

// find returns the state of a key, or if there is none, the settings to make it with.
func (o *Optimizer) find(name string, weights *tensor.Tensor) (*Key, KeySettings, error) {
	if weights == nil || !weights.DType().IsFloat() {
		return nil, KeySettings{}, fmt.Errorf("key %q: the weights are %v: want floats of 16, 32 or 64 bits", name, weights)
	}
	return o.lookUp(name)
}

// lookUp is find without the check of the weights.
func (o *Optimizer) lookUp(name string) (*Key, KeySettings, error) {
	o.mu.Lock()
	k := o.keys[name]
	o.mu.Unlock()
	if k != nil {
		return k, k.KeySettings, nil
	}
	// The user's ForKey is called without the lock.
	settings, err := o.ForKey(name)
	if err != nil {
		return nil, KeySettings{}, fmt.Errorf("key %q: %w", name, err)
	}
	return nil, settings, nil
}

func (o *Optimizer) addKey(name string, settings KeySettings, weights *tensor.Tensor) *Key {
	o.mu.Lock()
	defer o.mu.Unlock()
	if k := o.keys[name]; k != nil {
		return k
	}
	k := &Key{KeySettings: settings, name: name, dtype: weights.DType(), shape: weights.Shape()}
	moments, scalars := o.algorithm.StateSize()
	for range moments {
		k.algorithmState = append(k.algorithmState, tensor.Zeros(kernel.Wide(k.dtype), k.shape...))
	}
	for range scalars {
		k.algorithmState = append(k.algorithmState, tensor.New[float64]())
	}
	k.Tensors = append([]*tensor.Tensor{tensor.New[int64]()}, k.algorithmState...)
	if o.KeepsRemainder(k.dtype) {
		remainder := tensor.New[float32](k.shape...)
		k.Tensors, k.remainder = append(k.Tensors, remainder), remainder.Buffer()
	}
	for i, t := range k.Tensors {
		vars.Of(t).SetName(fmt.Sprintf("state %d of %s", i, name))
	}
	o.keys[name] = k
	return k
}

func (o *Optimizer) checkFit(k *Key, weights *tensor.Tensor) error {
	moments, _ := o.algorithm.StateSize()
	dtype, sameShape := weights.DType(), slices.Equal(k.shape, weights.Shape())
	switch {
	case moments > 0 && (!sameShape || kernel.Wide(dtype) != kernel.Wide(k.dtype)):
		return fmt.Errorf("key %q: the weights are %v, but its state is %v", k.name, weights, k.algorithmState[0])
	case (o.KeepsRemainder(dtype) || o.KeepsRemainder(k.dtype)) && (!sameShape || dtype != k.dtype):
		return fmt.Errorf("key %q: the weights are %v, but its state is for %v%v", k.name, weights, k.dtype, k.shape)
	}
	return nil
}

// KeepsRemainder tells whether the state of weights of this dtype ends with a remainder.
func (o *Optimizer) KeepsRemainder(dtype tensor.DType) bool {
	return o.MasterWeights && kernel.IsHalf(dtype)
}

// Reset forgets the state of a key.
func (o *Optimizer) Reset(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.keys, name)
}

// NoteUnstepped says that some horovod.Optimizer has a parameter of this name that it does not step.
func (o *Optimizer) NoteUnstepped(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unstepped[name] = true
}

// NeedsNoState tells whether a parameter has been noted as unstepped, and nobody else has made state for it.
func (o *Optimizer) NeedsNoState(name string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.unstepped[name] && o.keys[name] == nil
}

// Steps counts the key's steps. It may be called by an op that declares the state.
func (k *Key) Steps() int64 { return tensor.Data[int64](k.Tensors[0])[0] }

func (k *Key) countStep() { tensor.Data[int64](k.Tensors[0])[0]++ }

// NextRate returns the rate of a key's next step, given the learning rate. It may be called when Steps may.
func (o *Optimizer) NextRate(k *Key, rate float64) (float64, error) {
	if err := CheckRate(rate); err != nil {
		return 0, fmt.Errorf("the state holds a wrong rate: %w", err)
	}
	if o.Schedule != nil {
		factor := o.Schedule(int(k.Steps() + 1))
		if err := CheckRange("the schedule's factor", factor, math.Inf(1)); err != nil {
			return 0, err
		}
		rate *= factor
	}
	return rate * k.RateFactor, nil
}

// Remembers tells whether a key's earlier steps bear on its next one.
func (o *Optimizer) Remembers(k *Key) bool { return len(k.Tensors) > 1 || o.Schedule != nil }

// Describe lists the settings that never change, for ranks to compare. Each item is a name, a space and a value.
func (o *Optimizer) Describe() []string {
	return []string{
		"optimizer " + o.algorithm.String(), fmt.Sprint("Rescale ", o.Rescale), fmt.Sprint("Clip ", o.Clip),
		fmt.Sprint("WeightDecay ", o.WeightDecay), fmt.Sprint("MasterWeights ", o.MasterWeights),
	}
}

// CheckRange returns an error unless value is at least 0 and less than limit.
func CheckRange(name string, value, limit float64) error {
	if value >= 0 && value < limit {
		return nil
	}
	return fmt.Errorf("optim: %s is %v: want at least 0 and less than %v", name, value, limit)
}
