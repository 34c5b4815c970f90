package horovod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/internal/sched/anomaly"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// OptimizerConfig sets an [Optimizer] up. The zero value sums the ranks' gradients at every step.
// Ranks may differ in Passes. A step fails with collective.ErrMismatch if they differ in another setting.
type OptimizerConfig struct {
	// ReduceOp combines the ranks' gradients: Sum, Average or [Adasum]. Adasum too combines gradients, where Horovod's
	// optimizer combines the updates that each rank would have made.
	ReduceOp collective.ReduceOp
	// Passes is the number of backward passes whose gradients are summed on each rank for one update. 0 means one.
	Passes int
	// ClipNorm scales the combined gradients down, if the norm of them all together exceeds it. 0 means no limit.
	// It comes before the Rescale of optim.Config. To clip a mean over a batch, take it with [Postscale] instead.
	ClipNorm float64
	// Options apply to each all-reduce. Half-float gradients travel as float32, or under [Compress] as their own dtype.
	Options []Option

	// SkipUnused is for models whose backward pass does not always reach every parameter. A Grad then counts as zeros on
	// a rank, whatever it holds, unless an op has written it since the last pass, in push order. If no rank has written
	// it, its weights and state stay as they are. Each Grad needs a variable of its own, and must be filled by ops.
	//
	// Without SkipUnused, every Grad counts as what it holds.
	SkipUnused bool

	// LossScaling, if set, turns dynamic loss scaling on. See [Optimizer.LossScale]. The scale is kept in the
	// optim.Optimizer, and serves only the Optimizer that was made last with it.
	LossScaling *LossScaleConfig

	// Commit, if set, is called once for each update, and has the last word on it. Give it that of an elastic.View. apply
	// pushes all that changes the weights and the optimizer's state, and inputs fail if the update has.
	Commit func(ctx context.Context, apply func(p ops.Pusher), inputs ...vars.Ref) vars.Ref
}

func (c *OptimizerConfig) check() error {
	switch {
	case c.ReduceOp != collective.Sum && c.ReduceOp != collective.Average && c.ReduceOp != Adasum:
		return fmt.Errorf("gradients cannot be combined by %v", c.ReduceOp)
	case c.Passes < 0 || c.ClipNorm < 0 || math.IsNaN(c.ClipNorm):
		return fmt.Errorf("the settings are wrong: Passes is %d and ClipNorm %v: neither may be negative", c.Passes, c.ClipNorm)
	}
	return nil
}

// Optimizer steps an optim.Optimizer on gradients that are combined over the ranks. It is not safe for concurrent use.
//
// If any gradient has failed on any rank, or is not finite, no weight and no state changes on any rank, and all learn
// why. Such a step leaves nothing behind that fails the next. A rank that is lost during a step is the exception: it
// can leave some of the others with that step, and some without, unless the job is elastic. So is a device's fault
// after the gradients have been combined. That fails its rank's weights, and so every later update on all ranks, until
// weights and state have been broadcast or restored.
type Optimizer struct {
	session  *Session
	local    *stepper.Optimizer
	cfg      OptimizerConfig
	slots    []*slot // sorted by name
	tracker  *gradTracker
	scale    *LossScale
	outcome  *Outcome
	gradNorm *tensor.Tensor
	// settings is what every rank must have too.
	settings []string

	warnUnwritten, warnBehind, warnMismatch sync.Once

	// mu keeps the Flush that a Join makes, which may be on any goroutine, apart from Step.
	mu      sync.Mutex
	waiting *update // the update that the passes so far will go into, or nil if there are none
	// These spare each step the making of its contexts.
	contexts, applyContexts ctxkey.Memo

	// committed is what Commit has returned for the latest update, or nil.
	committed atomic.Pointer[vars.Var]
	// updates counts those that have been judged. The variable of outcome guards it.
	updates int
}

// NewOptimizer returns an optimizer of params, which are in the order in which a forward pass needs them. The first
// travel first. It uses the names "grad NAME" in the session, and one private name, so every rank that has not joined
// needs such an optimizer. The parameters' own names are the keys of local.
func NewOptimizer(s *Session, local *optim.Optimizer, params []Parameter, cfg OptimizerConfig) (*Optimizer, error) {
	if s == nil || local == nil {
		return nil, errors.New("horovod: NewOptimizer needs a session and an optimizer")
	}
	o := &Optimizer{session: s, local: stepper.Of(local), cfg: cfg, outcome: new(Outcome)}
	if err := o.init(params); err != nil {
		return nil, fmt.Errorf("horovod: %w", err)
	}
	if cfg.ClipNorm > 0 && o.local.Rescale != 1 {
		o.warn("ClipNorm comes before Rescale, so it limits the norm of gradients that are not yet rescaled: "+
			"to clip them afterwards, use Postscale in place of Rescale",
			zap.Float64("ClipNorm", cfg.ClipNorm), zap.Float64("Rescale", o.local.Rescale))
	}
	return o, nil
}

func (o *Optimizer) init(params []Parameter) (err error) {
	if err := o.cfg.check(); err != nil {
		return err
	}
	o.cfg.Passes, o.cfg.Options = max(o.cfg.Passes, 1), slices.Clone(o.cfg.Options)
	if o.slots, err = newSlots(o.local, params, &o.cfg); err != nil {
		return err
	}
	if o.scale, err = newLossScale(o.cfg.LossScaling, o.local); err != nil {
		return err
	}
	o.settings = o.fixedSettings()
	o.tracker = newGradTracker(o.slots)
	o.outcome.variable = vars.New("outcome of the update")
	o.gradNorm = tensor.On(o.outcome, tensor.NewBuffer(tensor.F64, 1)).Reshape()
	for _, p := range params {
		if !o.steps(p.Name) {
			o.local.NoteUnstepped(p.Name)
		}
	}
	if anomaly.DetectedBy(o.session.engine) {
		o.prepareForAnomalies()
	}
	o.session.unflushed.dropReplaced(o)
	o.session.status.progress.NoteUpdates(0)
	return nil
}

// steps tells whether the optimizer has a slot of this name.
func (o *Optimizer) steps(name string) bool {
	_, found := slices.BinarySearchFunc(o.slots, name, func(s *slot, name string) int { return cmp.Compare(s.name, name) })
	return found
}

// Step follows the pushes of a backward pass. On every Passes-th call it pushes the all-reduces and the update, and on
// the others only adds the gradients up. Each all-reduce starts as soon as its gradient is ready, while the backward
// pass goes on.
//
// With one pass, each Grad is left holding the combined gradient, unscaled and after ClipNorm, or the step's error.
// Step uses a Grad up: the next op that writes it runs even if it holds an error, as if it were an Overwrite.
//
// If ctx ends before this rank has contributed every gradient, the step fails on all ranks. After that it completes.
func (o *Optimizer) Step(ctx context.Context) {
	if ops.AtReplay(ctx, o.Step) {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.waiting == nil {
		o.waiting = newUpdate(o)
	}
	o.tracker.beginPass(o.uncancellableLocked(ctx), o.session.engine, o.cfg.SkipUnused)
	defer o.tracker.endPass()
	o.warnOfUnwritten()
	o.waiting.addPass(ctx)
	if o.waiting.passes == o.cfg.Passes {
		o.flushLocked(ctx)
	} else {
		o.session.unflushed.set(o, true)
	}
}

// uncancellableLocked returns the context for those of a step's ops that have to run even if ctx ends.
func (o *Optimizer) uncancellableLocked(ctx context.Context) context.Context {
	return o.contexts.Derive(ctx, ctxkey.Uncancellable)
}

// namesInWarning bounds the length of a warning.
const namesInWarning = 20

// warnOfUnwritten warns if the backward pass has left some Grads out. If it has written none, they are presumably filled
// outside the engine.
func (o *Optimizer) warnOfUnwritten() {
	var unwritten []string
	someWritten := false
	for _, s := range o.slots {
		for _, grad := range s.grads {
			if o.tracker.written(grad) {
				someWritten = true
			} else if !o.cfg.SkipUnused {
				unwritten = append(unwritten, s.name)
			}
		}
	}
	if someWritten && len(unwritten) > 0 {
		o.warnUnwritten.Do(func() {
			o.warn("ops have written some gradients of a pass and not others, which count as what they still hold: "+
				"if those parameters were not used, set SkipUnused",
				zap.Strings("unwritten", unwritten[:min(len(unwritten), namesInWarning)]), zap.Int("count", len(unwritten)))
		})
	}
}

// Flush steps now on the passes that wait for more, as at the end of an epoch. It does nothing if none does.
// The next call of Step begins a new count of Passes. [Session.Join] flushes too.
func (o *Optimizer) Flush(ctx context.Context) {
	if ops.AtReplay(ctx, o.Flush) {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.waiting != nil {
		o.flushLocked(ctx)
	}
}

func (o *Optimizer) flushLocked(ctx context.Context) {
	o.waiting.push(ctx)
	o.waiting = nil
	if o.cfg.Passes > 1 {
		o.session.unflushed.set(o, false)
	}
}

// Wait waits for the latest update, and returns the reasons why it failed, if it did. Each cause is given once, with
// the number of gradients that it hit. The failures of earlier updates are left to the engine's WaitAll.
func (o *Optimizer) Wait(ctx context.Context) error {
	if err := recording.Forbid(ctx, "Optimizer.Wait"); err != nil {
		return err
	}
	refs := append(make([]vars.Ref, 0, 3+len(o.slots)), o.outcome, o.scale)
	if committed := o.committed.Load(); committed != nil {
		refs = append(refs, committed)
	}
	for _, s := range o.slots {
		refs = append(refs, s.value)
	}
	return o.session.engine.Wait(ctx, refs...)
}

// Outcome is a variable that each update overwrites, alike on all ranks. It holds the error of an update that failed,
// so an op that reads it is skipped with that update.
type Outcome struct {
	variable
	applied bool
}

// variable lets a type embed a Ref without exporting the field.
type variable = vars.Ref

// Applied tells whether the update changes the weights. It does not if it has failed, or if loss scaling has skipped
// it, which is no failure. Call it inside an op that declares the outcome, in Engine.Do, or when nothing is pending on it.
func (o *Outcome) Applied() bool { return o.applied }

// Outcome returns the outcome of the latest update, in push order.
func (o *Optimizer) Outcome() *Outcome { return o.outcome }

// GradNorm returns a float64 scalar with the norm of all the combined gradients of the latest update: without the loss
// scale, and before clipping. It is +Inf if loss scaling has skipped the update. Its variable is that of the outcome.
func (o *Optimizer) GradNorm() *tensor.Tensor { return o.gradNorm }

// LossScale returns the factor by which a backward pass must multiply its loss, or the gradient that it starts from.
// The op that does so declares vars.Read of it, so the loop needs no wait. Without LossScaling the factor is 1.
func (o *Optimizer) LossScale() *LossScale { return o.scale }

// name tells this optimizer from others of its session, alike on all ranks.
func (o *Optimizer) name() string {
	if len(o.slots) == 0 {
		return ""
	}
	return o.slots[0].name
}

func (o *Optimizer) warn(message string, fields ...zap.Field) {
	o.session.cfg.Logger.Warn(message, append(fields, zap.Int("rank", o.session.Rank()))...)
}
