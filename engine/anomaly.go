package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine/internal/callsite"
	"github.com/varflow/varflow/internal/base/guard"
	"github.com/varflow/varflow/internal/sched/anomaly"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// Under Config.DetectAnomalies, a push wraps the op's body in a check. The rest of the engine knows nothing of it: an
// anomaly is an error that the body returns, and a recording keeps the wrapped op. Each run of the op has three parts:
//
//  1. begin looks at the data that the op will change in place, since nobody can tell afterwards what that held.
//  2. The body runs.
//  3. If it has succeeded, finish looks at all that it has written. Only after a finding does it look at what the op has
//     read, to tell an op that made the value from one that was given it.
//
// All three hold the op's variables, so a variable's anomaly.State needs no lock.

func init() {
	anomaly.DetectedBy = func(e anomaly.Engine) bool { return e.(*Engine).detectsAnomalies }
}

// anomalyCheck is the check of one op. It never changes, since the replays of a graph share it.
type anomalyCheck struct {
	op       *anomaly.Op
	operands []operand
}

// operand is one access, as the op has declared it.
type operand struct {
	variable *dep.Var
	state    *anomaly.State
	mode     dep.Mode
	position int             // among the accesses of the push, from 1
	data     anomaly.Checker // nil for a variable that was declared alone
	// isInput says that the op reads the data. The mode does not tell, since it is Write to overwrite a part.
	isInput bool
	// overwritesPart says that it reads nothing, and leaves the rest of the variable as it is.
	overwritesPart bool
	// mayChange says that the op writes the variable, through this access or another.
	mayChange bool
}

// withAnomalyCheck returns spec with a body that checks what it writes.
func (e *Engine) withAnomalyCheck(spec ops.Op, k kind, site *callsite.Site, access []vars.Access) *ops.Op {
	if spec.Invalid != nil {
		return &spec
	}
	c := &anomalyCheck{op: &anomaly.Op{Name: spec.Name, Site: site}, operands: operandsOf(access)}
	if spec.Run != nil {
		spec.Run = c.aroundRun(spec.Run)
	} else {
		spec.Async = c.aroundAsync(e, spec.Async)
	}
	if k == kindLean {
		spec.OnComplete = c.hideFrom(spec.OnComplete)
	}
	return &spec
}

func operandsOf(access []vars.Access) []operand {
	operands := make([]operand, 0, len(access))
	written := map[*dep.Var]bool{}
	for i, declared := range access {
		a := dep.Access(declared).Plain()
		if a.Var() == nil {
			continue // The push is a wrong one.
		}
		o := operand{variable: a.Var(), state: a.Var().Anomaly(), mode: a.Mode(), position: i + 1}
		if d := dep.Access(declared).Description(); d != nil {
			o.data, o.isInput = d.Data, !d.Overwrites
			o.overwritesPart = d.Overwrites && o.mode == dep.Write
		}
		if o.mode.Writes() {
			written[o.variable] = true
		}
		operands = append(operands, o)
	}
	for i := range operands {
		operands[i].mayChange = written[operands[i].variable]
	}
	return operands
}

func (c *anomalyCheck) aroundRun(body func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		run := c.begin(ctx)
		return run.finish(body(ctx))
	}
}

// hideFrom keeps the check's errors from the OnComplete of a lean op. That op's maker expects to hear nothing more once it
// has reported a success, and may have reused all that OnComplete would touch.
func (c *anomalyCheck) hideFrom(onComplete callback.Done) callback.Done {
	return func(err error) {
		if own, ok := errors.AsType[*anomalyError](err); !ok || own.op != c.op {
			onComplete(err)
		}
	}
}

// anomalyError is the failure that a check gives its op.
type anomalyError struct {
	op *anomaly.Op
	error
}

func (e *anomalyError) Unwrap() error { return e.error }

// checkedRun is one run of an op that has a check.
type checkedRun struct {
	*anomalyCheck
	ctx context.Context // cannot end, since a check of a device's data must not fail an op that has run
	// skipped says that this is an Always op which hands on an error, to all that it writes except by Update.
	skipped bool
	// scaledBy is the loss scale that some input has been computed from, if that still expects overflows.
	scaledBy *anomaly.LossScale
	// earlier tells of the first data that the op changes in place and that was not finite before, or is empty.
	earlier string
}

func (c *anomalyCheck) begin(ctx context.Context) *checkedRun {
	r := &checkedRun{anomalyCheck: c, ctx: context.WithoutCancel(ctx), skipped: ops.InputErr(ctx) != nil}
	for _, o := range c.operands {
		if scale := o.state.Scale.Load(); scale != nil {
			scale.Refresh()
		}
		if scale := o.lossScale(); scale != nil && !o.mode.IgnoresFailure() && !o.overwritesPart {
			r.scaledBy = scale
		}
	}
	if slices.ContainsFunc(c.operands, r.checks) {
		r.earlier = r.findInInputs(func(o operand) bool { return o.mayChange })
	}
	for _, o := range c.operands {
		if !o.mode.Writes() {
			continue
		}
		o.state.Writer, o.state.Passed = c.op, false
		switch {
		case o.mode.OutlivesSkip():
			o.state.ScaledBy = nil
		case r.scaledBy != nil || !o.overwritesPart: // The rest of the variable may still be scaled.
			o.state.ScaledBy = r.scaledBy
		}
	}
	return r
}

// lossScale returns the scale that may have made the variable overflow as expected, or nil.
func (o operand) lossScale() *anomaly.LossScale {
	for _, scale := range [...]*anomaly.LossScale{o.state.Scale.Load(), o.state.ScaledGradient.Load(), o.state.ScaledBy} {
		if scale.ExpectsOverflow() {
			return scale
		}
	}
	return nil
}

// checks tells whether the run answers for the data of an operand. What outlives a step, such as weights, has to stay
// finite even if the op's inputs need not.
func (r *checkedRun) checks(o operand) bool {
	if o.data == nil || !o.mode.Writes() || o.variable.AllowsNonFinite() || o.state.ScaledGradient.Load().ExpectsOverflow() {
		return false
	}
	return o.mode.OutlivesSkip() || (!r.skipped && r.scaledBy == nil)
}

// finish takes what the body has ended with, and returns what the op ends with.
func (r *checkedRun) finish(err error) error {
	if err != nil {
		return err
	}
	for _, o := range r.operands {
		if scale := o.state.Scale.Load(); scale != nil {
			scale.Refresh() // The op may have changed it.
		}
		if !r.checks(o) {
			continue
		}
		if err := r.look(o); err != nil {
			return &anomalyError{r.op, r.explain(o, err)}
		}
	}
	for _, o := range r.operands {
		if r.checks(o) {
			o.state.Passed = true
		}
	}
	return nil
}

// look calls a check, which may be a user's, and turns its panic into an error.
func (r *checkedRun) look(o operand) error {
	_, err := guard.Call(func() error { return o.data.CheckFinite(r.ctx) }, func(error) {})
	return err
}

// explain words what look has returned for data that the op has written.
func (r *checkedRun) explain(o operand, err error) error {
	if !errors.Is(err, vars.ErrNotFinite) {
		return fmt.Errorf("DetectAnomalies could not check %v: %w", o, err)
	}
	earlier := r.earlier
	if earlier == "" {
		earlier = r.findInInputs(func(o operand) bool { return !o.mayChange })
	}
	if earlier == "" {
		return fmt.Errorf("wrote %v: %w", o, err)
	}
	return fmt.Errorf("wrote %v: %w; but it may have begun earlier: %s", o, err, earlier)
}

// findInInputs tells of the first of some inputs that is not finite, or returns "". It only adds to a message, so it passes
// over those that cannot be checked.
func (r *checkedRun) findInInputs(among func(operand) bool) string {
	for _, o := range r.operands {
		if !o.isInput || !among(o) {
			continue
		}
		if err := r.look(o); errors.Is(err, vars.ErrNotFinite) {
			return fmt.Sprintf("before the op ran, in %v (%s), %v", o, o.provenance(), err)
		}
	}
	return ""
}

// provenance says how a value that is not finite can have come into the variable unnoticed.
func (o operand) provenance() string {
	switch writer := o.state.Writer; {
	case o.variable.AllowsNonFinite():
		return "which has AllowNonFinite"
	case writer == nil:
		return "which no op has written"
	case o.state.Passed:
		return "changed outside the engine, or through another view"
	default:
		return fmt.Sprintf("last written by op %q at %v", writer.Name, writer.Site)
	}
}

func (o operand) String() string {
	if o.variable.Name() != "" {
		return o.variable.String()
	}
	if role := o.state.Role.Load(); role != nil {
		return *role
	}
	return fmt.Sprintf("the unnamed variable of access %d", o.position)
}
