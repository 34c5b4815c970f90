package stepper

import (
	"cmp"
	"fmt"
	"math"
	"sync"

	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Rate is an optimizer's learning rate. One that the user has set is state, and lives in a tensor, where 0 means that
// none was set and the initial rate holds.
//
// Ops may overwrite the tensor, as a broadcast or a restore does, so it is read and set in push order. While no such op
// is pending, which is nearly always, that needs no op and no dependency. So one optimizer can serve several engines.
type Rate struct {
	Tensor  *tensor.Tensor
	initial float64

	// mu also guards the tensor's data against Set, for the callers that are not ops. It is taken after the push lock.
	mu      sync.Mutex
	latest  float64 // the argument of the last Set
	pending int     // calls of Set that have not reached the tensor
}

func newRate(initial float64) *Rate {
	return &Rate{initial: initial, Tensor: tensor.On(vars.New("learning rate"), tensor.NewBuffer(tensor.F64, 1)).Reshape()}
}

func (r *Rate) variable() *dep.Var { return (*dep.Var)(vars.Of(r.Tensor)) }

// CheckRate returns an error unless rate can be a learning rate.
func CheckRate(rate float64) error {
	if rate > 0 && !math.IsInf(rate, 0) {
		return nil
	}
	return fmt.Errorf("optim: LearningRate is %v: want a positive number", rate)
}

// Set changes the rate of the steps that are pushed, or taken at once, from now on.
func (r *Rate) Set(rate float64) {
	r.mu.Lock()
	r.latest = rate
	r.pending++
	r.mu.Unlock()

	r.variable().Assign("set learning rate", func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		tensor.Data[float64](r.Tensor)[0] = rate
		r.pending--
	})
}

// Current returns the rate of a step that is taken at once, and tells whether it is one that was set.
func (r *Rate) Current() (rate float64, set bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending > 0 {
		return r.latest, true
	}
	rate = tensor.Data[float64](r.Tensor)[0]
	return cmp.Or(rate, r.initial), rate != 0
}

// ForOp is for an op that is about to be pushed. It appends what the op must declare to access, and returns a function
// from which the op gets its rate when it runs.
func (r *Rate) ForOp(access []vars.Access) ([]vars.Access, func() float64) {
	var rate float64
	if r.variable().ReadNow(func() { rate = r.stored() }) {
		return access, func() float64 { return rate }
	}
	return append(access, vars.Read(r.Tensor)), r.stored
}

func (r *Rate) stored() float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cmp.Or(tensor.Data[float64](r.Tensor)[0], r.initial)
}
