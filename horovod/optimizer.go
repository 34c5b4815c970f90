package horovod

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// OptimizerConfig sets an [Optimizer] up. The zero value sums the ranks' gradients at every step.
type OptimizerConfig struct {
	// ReduceOp combines the ranks' gradients: Sum, Average or [Adasum].
	ReduceOp collective.ReduceOp
	// Passes is the number of backward passes whose gradients are summed on each rank for one update. 0 means one.
	Passes int
	// ClipNorm scales the combined gradients down, if the norm of them all together exceeds it. 0 means no limit.
	ClipNorm float64
	// Options apply to each all-reduce.
	Options []Option
}

// Optimizer steps an optim.Optimizer on gradients that are combined over the ranks. It is not safe for concurrent use.
//
// A step is all or nothing. If any gradient has failed on any rank, or is not finite, no weight and no state changes
// on any rank, and all learn why.
type Optimizer struct {
	session *Session
	local   *optim.Optimizer
	cfg     OptimizerConfig
	slots   []*slot
	passes  int // since the last update

	// verdict holds the failure of a step, and guards factor.
	verdict *vars.Var
	factor  float64
}

type slot struct {
	Parameter
	sum *tensor.Tensor // what is all-reduced, in place: Grad itself, or its sum over the passes
	// checked holds the failure of this gradient, and guards squared.
	checked *vars.Var
	squared float64
}

// NewOptimizer returns an optimizer of params, which are in the order in which a forward pass needs them. The first
// travel first. It uses the names "grad NAME" in the session, and the parameters' own as keys of local.
func NewOptimizer(s *Session, local *optim.Optimizer, params []Parameter, cfg OptimizerConfig) (*Optimizer, error) {
	switch {
	case s == nil || local == nil:
		return nil, errors.New("horovod: NewOptimizer needs a session and an optimizer")
	case cfg.ReduceOp != collective.Sum && cfg.ReduceOp != collective.Average && cfg.ReduceOp != Adasum:
		return nil, fmt.Errorf("horovod: gradients cannot be combined by %v", cfg.ReduceOp)
	case cfg.Passes < 0 || cfg.ClipNorm < 0 || math.IsNaN(cfg.ClipNorm):
		return nil, fmt.Errorf("horovod: Passes is %d and ClipNorm %v: neither may be negative", cfg.Passes, cfg.ClipNorm)
	}
	cfg.Passes, cfg.Options = max(cfg.Passes, 1), slices.Clone(cfg.Options)
	o := &Optimizer{session: s, local: local, cfg: cfg, verdict: vars.New("verdict of the step")}
	names := map[string]bool{}
	for _, p := range params {
		if _, err := local.State(p.Name, p.Value); err != nil {
			return nil, fmt.Errorf("horovod: %w", err)
		}
		if names[p.Name] || p.Grad == nil || !p.Grad.Like(p.Value) || vars.Of(p.Grad) == vars.Of(p.Value) {
			return nil, fmt.Errorf("horovod: parameter %q needs a name of its own, and a separate gradient that is %v", p.Name, p.Value)
		}
		names[p.Name] = true
		sum := p.Grad
		if cfg.Passes > 1 {
			sum = tensor.Zeros(p.Grad.DType(), p.Grad.Shape()...)
		}
		o.slots = append(o.slots, &slot{Parameter: p, sum: sum, checked: vars.New("check of " + p.Name)})
	}
	return o, nil
}

// Step follows the pushes of a backward pass. On every Passes-th call it pushes the all-reduces and the update, and on
// the others only adds the gradients up. Each all-reduce starts as soon as its gradient is ready, while the backward
// pass goes on. With one pass, each Grad is left holding the combined gradient.
//
// If ctx ends before this rank has contributed every gradient, the step fails on all ranks. After that it completes.
func (o *Optimizer) Step(ctx context.Context) {
	e := o.session.engine
	if o.cfg.Passes > 1 {
		for _, s := range o.slots {
			s.accumulate(ctx, e, o.passes == 0)
		}
	}
	if o.passes++; o.passes < o.cfg.Passes {
		return
	}
	o.passes = 0

	// Every rank gets the same sums, and so reaches the same verdict. No rank's context may then hold it back.
	committed := context.WithoutCancel(ctx)
	checks := []vars.Access{vars.Overwrite(o.verdict)}
	for i, s := range o.slots {
		sum := []*tensor.Tensor{s.sum}
		r := allReduceRequest(sum, sum, o.cfg.ReduceOp, append([]Option{Priority(len(o.slots) - i)}, o.cfg.Options...))
		r.finite = true
		o.session.push(ctx, "grad "+s.Name, r)
		e.Push(committed, ops.Op{Name: "check " + s.Name, Run: s.check}, vars.Read(s.sum), vars.Overwrite(s.checked))
		checks = append(checks, vars.Read(s.checked))
	}
	e.Push(committed, ops.Op{Name: "clip", Run: o.judge}, checks...)
	for _, s := range o.slots {
		o.local.Step(committed, gate{o, s}, s.Name, s.Value, s.sum)
	}
}

// Wait waits for the latest update, and returns the reasons why it was skipped, if it was.
func (o *Optimizer) Wait(ctx context.Context) error {
	refs := []vars.Ref{o.verdict}
	for _, s := range o.slots {
		refs = append(refs, s.checked, s.Value)
	}
	return o.session.engine.Wait(ctx, refs...)
}

func (s *slot) accumulate(ctx context.Context, e *engine.Engine, first bool) {
	operands, write := [][]byte{s.sum.Buffer().Bytes(), s.Grad.Buffer().Bytes()}, vars.Write
	dst := operands[:1]
	if first {
		operands, write = operands[1:], vars.Overwrite
	}
	e.Push(ctx, ops.Op{Name: "accumulate " + s.Name, Run: func(context.Context) error {
		kernel.Reduce(s.sum.DType(), kernel.Sum, dst, operands)
		return nil
	}}, vars.Read(s.Grad), write(s.sum))
}

func (s *slot) check(context.Context) (err error) {
	s.squared, err = squaredNorm(s.sum)
	return err
}

func (o *Optimizer) judge(context.Context) error {
	norm := 0.0
	for _, s := range o.slots {
		norm = math.Hypot(norm, math.Sqrt(s.squared))
	}
	if o.factor = 1; o.cfg.ClipNorm > 0 && norm > o.cfg.ClipNorm {
		o.factor = o.cfg.ClipNorm / norm
	}
	return nil
}

// gate is a Pusher that makes a parameter's update depend on the verdict, and clips its gradient first.
type gate struct {
	optimizer *Optimizer
	slot      *slot
}

func (g gate) Push(ctx context.Context, op ops.Op, access ...vars.Access) {
	update, o, sum := op.Run, g.optimizer, g.slot.sum
	op.Run = func(ctx context.Context) error {
		if o.factor != 1 {
			kernel.Convert(sum.Buffer(), sum.Buffer(), o.factor)
		}
		return update(ctx)
	}
	o.session.engine.Push(ctx, op, append(access, vars.Read(o.verdict), vars.Update(sum))...)
}

// squaredNorm fails if the norm is not finite.
func squaredNorm(t *tensor.Tensor) (sum float64, err error) {
	switch b := t.Buffer(); b.DType() {
	case tensor.F64:
		sum = dot(tensor.Elements[float64](b), tensor.Elements[float64](b))
	case tensor.F32:
		sum = dot(tensor.Elements[float32](b), tensor.Elements[float32](b))
	default:
		block := make([]float32, 2048)
		for from := 0; from < b.Len(); from += len(block) {
			x := block[:min(len(block), b.Len()-from)]
			kernel.Widen(x, b.Slice(from, from+len(x)))
			sum += dot(x, x)
		}
	}
	if math.IsNaN(sum) || math.IsInf(sum, 0) {
		return 0, fmt.Errorf("the gradient is %w", ErrNotFinite)
	}
	return sum, nil
}
