package elastic

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/leanop"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// commits is the part of a [View] that its commits share. Each pushes these ops:
//
//	inputs ─► "prepare step" ─► "commit step" ─► result ─► the ops of apply
//	                                  ▲                           │
//	                                  └────────── order ◄─────────┘  (of the commit before)
//
// The first turns all that can be wrong with the inputs into one error, so that the second always has its turn, and votes.
// The ops of apply read order, which the next commit overwrites. So a rank never prepares a step on a state that has missed
// the one before.
type commits struct {
	order, inputs *vars.Var
	toVote        chan *commit // to castVotes; it never has two
	excuser       ctxkey.Excuser
	skips         atomic.Uint64

	// pushMu is held while a commit is pushed. It also guards the process's account of the writes to State.
	pushMu  sync.Mutex
	pushed  int
	refused bool // train has returned
	// These spare each step the making of its contexts and lists.
	voteContexts, applyContexts ctxkey.Memo
	accessScratch               []vars.Access
}

// commit is one call of Commit.
type commit struct {
	view   *View
	step   int
	result *vars.Var

	// awaited counts what the vote still waits for: the op's turn, and the return of apply.
	awaited atomic.Int32
	// These are set at the op's turn.
	done     callback.Done
	inputErr error
	// crashed says that apply has not returned, and so may have pushed only some of its ops.
	crashed bool

	outcome protocol.Outcome // set before done is called
	spoiled atomic.Bool      // an op of apply has failed although the step was applied
}

// Commit ends a step, once inputs have been written. All ranks make the same commits. It does not wait, so steps may be
// pushed ahead, but calls of it must not overlap.
//
// apply is called at once, and pushes the step's changes to State through p. Those ops run if the step is applied, whatever
// their context does, and are skipped if it is not, which leaves State as it was. If one of them fails, or is skipped for
// an input that is not among inputs, this rank drops its state and gets it again from the others.
//
// The result holds the step's outcome. It fails with [ErrSkipped] and the cause if an input has failed on any rank, or ctx
// has ended there. It fails with [ErrRegrouped] if the view has ended first. An op that reads State and the result sees the
// state after that step, or is skipped.
//
// If Commit is recorded, each replay is a new commit, which calls apply and overwrites the result.
func (v *View) Commit(ctx context.Context, apply func(p ops.Pusher), inputs ...vars.Ref) vars.Ref {
	result := vars.New("outcome of a commit")
	if recording.Of(ctx) != nil {
		inputs := slices.Clone(inputs)
		if ops.AtReplay(ctx, func(ctx context.Context) { v.pushCommit(ctx, result, apply, inputs, true) }) {
			return result
		}
	}
	v.pushCommit(ctx, result, apply, inputs, false)
	return result
}

var (
	errCommitOverlaps = errors.New("elastic: Commit is called during another Commit, or after train has returned")
	errApplyCrashed   = errors.New("apply has panicked")
)

func (v *View) pushCommit(ctx context.Context, result *vars.Var, apply func(ops.Pusher), inputs []vars.Ref, isReplay bool) {
	e := v.process.engine
	refuse := func(ctx context.Context, err error) {
		e.Push(ctx, ops.Op{Name: "commit step", Invalid: err}, vars.Overwrite(result))
	}
	if ctx == nil {
		refuse(v.process.ctx, errors.New("elastic: the context of Commit is nil"))
		return
	}
	if ctx.Value(ctxkey.Excuse{}) == nil {
		ctx = context.WithValue(ctx, ctxkey.Excuse{}, v.excuser) // The caller has not derived it from train's context.
	}
	if !v.pushMu.TryLock() {
		refuse(ctx, errCommitOverlaps)
		return
	}
	defer v.pushMu.Unlock()
	switch {
	case v.refused && v.isSealed.Load():
		refuse(ctx, v.regrouped)
		return
	case v.refused:
		refuse(ctx, errCommitOverlaps)
		return
	}

	c := &commit{view: v, step: v.step + v.pushed, result: result}
	v.pushed++
	c.awaited.Store(2)
	c.pushVote(ctx, inputs)
	c.callApply(ctx, apply, isReplay)
	if v.rank == 0 && v.process.checkpoints != nil {
		v.process.checkpoints.saveAfter(c)
	}
}

func (c *commit) pushVote(ctx context.Context, inputs []vars.Ref) {
	v, e := c.view, c.view.process.engine
	access := append(make([]vars.Access, 0, 4), vars.Overwrite(v.inputs))
	for _, input := range inputs {
		access = append(access, vars.Read(input))
	}
	e.Push(ctx, ops.Op{Name: "prepare step", Run: doNothing}, access...)

	op := ops.Op{Name: "commit step", Always: true, Async: c.takeTurn, OnComplete: c.opFailed}
	access = append(access[:0], vars.Read(v.inputs), vars.Overwrite(v.order), vars.Overwrite(c.result))
	leanop.Push(v.voteContexts.Derive(ctx, ctxkey.Uncancellable), e, &op, access)
}

func doNothing(context.Context) error { return nil }

func (c *commit) callApply(ctx context.Context, apply func(ops.Pusher), isReplay bool) {
	pusher := &applyPusher{commit: c, opEnded: c.applyOpEnded}
	if isReplay {
		pusher.replayCtx = ctx
	}
	c.crashed = true // until apply has returned
	defer func() {
		pusher.close()
		c.view.checkWritesLocked()
		c.countDown()
	}()
	if apply != nil {
		apply(pusher)
	}
	c.crashed = false
}

// takeTurn is the body of the op.
func (c *commit) takeTurn(ctx context.Context, done callback.Done) {
	c.done, c.inputErr = done, ops.InputErr(ctx)
	c.countDown()
}

// opFailed is the op's OnComplete. The engine refuses the op only if it is closing, or if the result has been freed.
func (c *commit) opFailed(err error) {
	if c.done == nil {
		c.view.process.fail(err)
	}
}

// countDown starts the vote once nothing more is awaited.
func (c *commit) countDown() {
	if c.awaited.Add(-1) == 0 {
		c.view.toVote <- c
	}
}

// fault is why this rank votes against the step, or nil.
func (c *commit) fault() error {
	if c.crashed {
		return errApplyCrashed
	}
	return c.inputErr
}

// end ends the op.
func (c *commit) end(outcome protocol.Outcome, skipCause []byte) {
	v := c.view
	c.outcome = outcome
	switch outcome {
	case protocol.Applied:
		c.done(nil)
	case protocol.Undone:
		err := fmt.Errorf("step %d is undone: %w", c.step, v.regrouped)
		// An input's failure is moot, since the step is taken again. Wrapping it takes it out of the engine's ledger.
		if c.inputErr != nil && !isFromBreak(c.inputErr) {
			v.logAfterSeal("an input of a step that is undone has failed", c.inputErr)
			err = fmt.Errorf("%w; its input had failed: %w", err, c.inputErr)
		}
		c.done(err)
	case protocol.Skipped:
		cause := backend.DecodeError(skipCause)
		if own := c.fault(); own != nil {
			cause = failureOf(v.rank, own) // The very error, so that a wait for the result counts as one for the input too.
		}
		// A loop that tolerates skips would otherwise be silent even if it never took a step.
		skips := v.skips.Add(1)
		if v.rank == 0 && bits.OnesCount64(skips) == 1 {
			v.process.log.Warn("a step is skipped", zap.Int("step", c.step), zap.Uint64("skips in this view", skips), zap.Error(cause))
		}
		c.done(fmt.Errorf("step %d is %w: %w", c.step, ErrSkipped, cause))
	}
}

// awaitCommits waits for the commits so far and for the ops of their applies, or until ctx ends.
func (v *View) awaitCommits(ctx context.Context) {
	_ = v.process.engine.Do(ctxkey.OverLimit(ctx), doNothing, vars.Overwrite(v.order)) // A closed engine has nothing to wait for.
}

func (v *View) refuseCommits() {
	v.pushMu.Lock()
	defer v.pushMu.Unlock()
	v.refused = true
}

// checkWrites fails the process if State has been written outside a commit.
func (v *View) checkWrites() {
	v.pushMu.Lock()
	defer v.pushMu.Unlock()
	v.checkWritesLocked()
}

func (v *View) checkWritesLocked() {
	if err := v.process.state.checkWrites(); err != nil {
		v.failForWrite(err)
	}
}

func (v *View) failForWrite(err error) {
	v.process.dropState()
	v.process.fail(fmt.Errorf("elastic: %w", err))
}
