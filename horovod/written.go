package horovod

import (
	"context"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// gradTracker knows which Grads an op has written since the last pass, and keeps the error of one step from failing the
// next. It goes by push order, so it never waits. The optimizer pushes its own ops between beginPass and endPass.
//
// A Grad cannot simply be cleared after a failed step, since its readers would then get garbage. Nor can the next backward
// pass be relied on to heal it: a slice of a bucket cannot be overwritten. So it is marked as spent, and whoever writes
// it next heals it. If no op does, as when it is filled outside the engine, beginPass takes the step's error out again.
// The error of an op that failed to write the Grad stays, since the data is still what that op left.
type gradTracker struct {
	grads      []*trackedGrad // one for each variable
	byVariable map[*vars.Var]*trackedGrad
}

type trackedGrad struct {
	variable  *vars.Var
	lastWrite dep.Stamp // as the latest pass found it
	written   bool      // for the latest pass
	// asWritten holds the error, if any, with which the user's ops left the variable.
	asWritten *vars.Var
}

func (g *trackedGrad) state() *dep.Var { return (*dep.Var)(g.variable) }

func newGradTracker(slots []*slot) *gradTracker {
	t := &gradTracker{byVariable: map[*vars.Var]*trackedGrad{}}
	for _, s := range slots {
		for _, grad := range s.grads {
			if v := vars.Of(grad); t.byVariable[v] == nil {
				tracked := &trackedGrad{variable: v, asWritten: vars.New("writing of the gradient of " + s.name)}
				tracked.lastWrite = tracked.state().LastWrite()
				t.byVariable[v] = tracked
				t.grads = append(t.grads, tracked)
			}
		}
	}
	return t
}

// beginPass needs a context that cannot end. It may be told that the pass will not read the Grads that are unwritten.
func (t *gradTracker) beginPass(ctx context.Context, e *engine.Engine, skipsUnwritten bool) {
	for _, g := range t.grads {
		last := g.state().LastWrite()
		g.written = last != g.lastWrite && last != dep.Stamp{}
		g.lastWrite = last
		// A variable can be both spent and written if another optimizer has its Grads in the same bucket, and has gone
		// first. An error in it may then be that of this very pass.
		switch wasSpent := g.state().Unspend(); {
		case skipsUnwritten:
		case wasSpent && !g.written:
			copyError(ctx, e, "renew gradient", g.variable, g.asWritten)
		default:
			copyError(ctx, e, "note gradient", g.asWritten, g.variable)
		}
	}
}

// copyError pushes an op that leaves in dst the error that src holds, or none, and touches no data.
func copyError(ctx context.Context, e *engine.Engine, name string, dst, src *vars.Var) {
	e.Push(ctx, ops.Op{Name: name, Run: doNothing}, vars.Read(src), vars.Overwrite(dst))
}

func doNothing(context.Context) error { return nil }

func (t *gradTracker) written(grad *tensor.Tensor) bool { return t.byVariable[vars.Of(grad)].written }

func (t *gradTracker) endPass() {
	for _, g := range t.grads {
		g.state().Spend(g.lastWrite)
	}
}
