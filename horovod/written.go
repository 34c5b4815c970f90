package horovod

import (
	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// gradTracker knows which Grads an op has written since the last pass. It goes by push order, so it never waits.
type gradTracker struct {
	// lastWrites has, for the variable of each Grad, its latest write when the last pass ended.
	lastWrites map[*dep.Var]dep.Stamp
}

func variableOf(t *tensor.Tensor) *dep.Var { return (*dep.Var)(vars.Of(t)) }

func newGradTracker(slots []*slot) *gradTracker {
	t := &gradTracker{lastWrites: map[*dep.Var]dep.Stamp{}}
	for _, s := range slots {
		for _, grad := range s.grads {
			t.lastWrites[variableOf(grad)], _ = variableOf(grad).LastWrite()
		}
	}
	return t
}

// status tells whether an op has written grad since the last pass, and whether it is still as some pass has left it,
// perhaps with the error of that pass. It must be called before the optimizer pushes its own ops for this pass.
func (t *gradTracker) status(grad *tensor.Tensor) (written, spent bool) {
	last, spent := variableOf(grad).LastWrite()
	return last != dep.Stamp{} && last != t.lastWrites[variableOf(grad)], spent
}

// endPass comes after the optimizer's own ops. It marks the Grads as spent, so that an error that this pass leaves in
// one does not skip the op that writes it next. That op cannot always be an Overwrite, as for a slice of a bucket.
func (t *gradTracker) endPass() {
	for v := range t.lastWrites {
		t.lastWrites[v], _ = v.LastWrite()
		v.Spend()
	}
}
