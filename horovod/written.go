package horovod

import (
	"context"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// gradTracker knows which Grads an op has written since the last pass, and keeps the error of one pass from failing the
// next. It goes by push order, so it never waits. The optimizer pushes its own ops between beginPass and endPass.
//
// A Grad cannot simply be cleared after a failed step, since its readers would then get garbage. Nor can the next backward
// pass be relied on to heal it: a slice of a bucket cannot be overwritten. So it is marked as spent, and whoever writes
// it next heals it. If nobody does, beginPass clears it.
type gradTracker struct {
	grads      []*trackedGrad // one for each variable
	byVariable map[*vars.Var]*trackedGrad
}

type trackedGrad struct {
	variable  *dep.Var
	lastWrite dep.Stamp // as the latest pass found it
	written   bool      // for the latest pass
}

func newGradTracker(slots []*slot) *gradTracker {
	t := &gradTracker{byVariable: map[*vars.Var]*trackedGrad{}}
	for _, s := range slots {
		for _, grad := range s.grads {
			if v := vars.Of(grad); t.byVariable[v] == nil {
				t.byVariable[v] = &trackedGrad{variable: (*dep.Var)(v), lastWrite: (*dep.Var)(v).LastWrite()}
				t.grads = append(t.grads, t.byVariable[v])
			}
		}
	}
	return t
}

func (t *gradTracker) beginPass(ctx context.Context, e *engine.Engine) {
	for _, grad := range t.grads {
		last := grad.variable.LastWrite()
		grad.written = last != grad.lastWrite && last != dep.Stamp{}
		grad.lastWrite = last
		// A variable can be both spent and written if another optimizer has its Grads in the same bucket, and has gone
		// first. An error in it may then be that of this very pass, and has to stay.
		if wasSpent := grad.variable.Unspend(); wasSpent && !grad.written {
			e.Clear(ctx, (*vars.Var)(grad.variable))
		}
	}
}

func (t *gradTracker) written(grad *tensor.Tensor) bool { return t.byVariable[vars.Of(grad)].written }

func (t *gradTracker) endPass() {
	for _, grad := range t.grads {
		grad.variable.Spend(grad.lastWrite)
	}
}
