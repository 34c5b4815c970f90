package stepper

import (
	"cmp"
	"fmt"
	"math"
	"sync"

	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Rate is an optimizer's learning rate. One that the user has set is state, and lives in a tensor, where 0 means that
// none was set and the initial rate holds.
//
// At first only Rate itself knows the tensor. A step then takes the rate when it is pushed, and depends on no variable,
// so one optimizer can serve several engines. Once [Rate.Share] has handed the tensor out, ops may overwrite it, as a
// broadcast or a restore does. From then on steps read it in push order, and [Rate.Set] writes it in push order.
type Rate struct {
	initial float64
	tensor  *tensor.Tensor

	// mu also guards the tensor's data against Set, for the callers that are not ops. No push is made under it.
	mu      sync.Mutex
	shared  bool
	latest  float64 // the argument of the last Set
	pending int     // calls of Set that have not reached the tensor
}

func newRate(initial float64) *Rate {
	return &Rate{initial: initial, tensor: tensor.On(vars.New("learning rate"), tensor.NewBuffer(tensor.F64, 1)).Reshape()}
}

// CheckRate returns an error unless rate can be a learning rate.
func CheckRate(rate float64) error {
	if rate > 0 && !math.IsInf(rate, 0) {
		return nil
	}
	return fmt.Errorf("optim: LearningRate is %v: want a positive number", rate)
}

// Share returns the tensor, for ops to save and restore.
func (r *Rate) Share() *tensor.Tensor {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.shared = true
	return r.tensor
}

// Set changes the rate of the steps that are pushed, or taken at once, from now on.
func (r *Rate) Set(rate float64) {
	r.mu.Lock()
	r.latest = rate
	r.pending++
	r.mu.Unlock()

	(*dep.Var)(vars.Of(r.tensor)).Assign("set learning rate", func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		tensor.Data[float64](r.tensor)[0] = rate
		r.pending--
	})
}

// Current returns the rate of a step that is taken at once, and tells whether it is one that was set.
func (r *Rate) Current() (rate float64, set bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.currentLocked()
}

func (r *Rate) currentLocked() (rate float64, set bool) {
	if r.pending > 0 {
		return r.latest, true
	}
	rate = tensor.Data[float64](r.tensor)[0]
	return cmp.Or(rate, r.initial), rate != 0
}

// ForOp is for an op that is about to be pushed. It appends what the op must declare to access, and returns a function
// from which the op gets its rate when it runs.
func (r *Rate) ForOp(access []vars.Access) ([]vars.Access, func() float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.shared {
		return append(access, vars.Read(r.tensor)), r.stored
	}
	rate, _ := r.currentLocked()
	return access, func() float64 { return rate }
}

func (r *Rate) stored() float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cmp.Or(tensor.Data[float64](r.tensor)[0], r.initial)
}
