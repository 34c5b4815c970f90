package modelstore

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// opQueue pushes the ops that use a folder. They run one after the other, each on a goroutine of its own, so that no
// worker waits for the disk or for another rank.
type opQueue struct {
	sharedFolder
	pusher  ops.Pusher
	sharded shardedNames
	order   *vars.Var // every op overwrites it, so that they run in order and no failure holds up the next

	// pushMu is held while the ops of one call are pushed, so that those of another goroutine's cannot come between them.
	pushMu sync.Mutex
	// isClosed is set under pushMu, so a call is either refused or among those that Close waits for.
	isClosed atomic.Bool

	// backgroundDone is set by an op that gives up waiting for the other ranks, and is closed when the rounds that it has
	// left running are over. order guards it.
	backgroundDone chan struct{}

	pendingMu sync.Mutex
	pending   int    // the ops of pushRoundsLocked that have not ended
	onIdle    func() // called when there are none
}

var (
	errClosed     = errors.New("the Folder is closed")
	errNilContext = errors.New("the context is nil")
)

func (q *opQueue) checkOpen() error {
	if q.isClosed.Load() {
		return errClosed
	}
	return nil
}

// orBackground makes a nil context a fault like any other, of which the other ranks are told. The engine would refuse
// the op that tells them.
func orBackground(ctx context.Context) (context.Context, error) {
	if ctx == nil {
		return context.Background(), errNilContext
	}
	return ctx, nil
}

// awaitRoom blocks while the engine is full, by pushing an op that does nothing. A call does that before it takes pushMu.
func (q *opQueue) awaitRoom(ctx context.Context, subject string) {
	q.pusher.Push(ctxkey.Uncancellable(ctx), ops.Op{Name: "admit " + subject, Run: doNothing})
}

// pushLocked never waits for room. Waiting under pushMu would block any op that makes a call of its own.
func (q *opQueue) pushLocked(ctx context.Context, op ops.Op, access ...vars.Access) {
	q.pusher.Push(ctxkey.OverLimit(ctx), op, access...)
}

func doNothing(context.Context) error { return nil }

// roundsOp is an op in which the ranks go through rounds together.
type roundsOp struct {
	name string
	// outcome has been written by an op before this one. If that has failed, its error is this rank's fault.
	outcome vars.Ref
	// run goes through the rounds. If fault is not nil, it only tells the other ranks of that, and fails.
	run func(ctx context.Context, fault error) error
	// ended may be nil. It is called whether or not run was.
	ended func()
}

// pushRoundsLocked pushes an Always op, because the other ranks wait for this one even if its input has failed. It names
// none of the user's variables, for which the engine might refuse it.
func (q *opQueue) pushRoundsLocked(ctx context.Context, op roundsOp, access ...vars.Access) {
	q.addPending(1)
	started := false
	q.pushLocked(ctx, ops.Op{
		Name:   op.name,
		Always: true,
		Async: func(ctx context.Context, done callback.Done) {
			started = true
			fault := ops.InputErr(ctx)
			callback.Go(done, func() error {
				err := op.run(ctx, fault)
				if fault != nil {
					return fault // as it is, so that the op counts as skipped, and is no second failure
				}
				return err
			})
		},
		OnComplete: func(err error) {
			if !started { // the engine has closed, so this rank will never come
				_ = q.ranks.leave(err)
			}
			if op.ended != nil {
				op.ended()
			}
			q.addPending(-1)
		},
	}, append(access, vars.Write(op.outcome), vars.Overwrite(q.order))...)
}

// isFreed tells whether the user has freed the result of a recorded call. A replay then leaves that out, or the engine would
// refuse an op that the other ranks count on.
func isFreed(result vars.Ref) bool { return (*dep.Var)(vars.Of(result)).Freed() }

// whenIdle calls do once the ops of pushRoundsLocked have ended, which may be now. It may be called only once.
func (q *opQueue) whenIdle(do func()) {
	q.pendingMu.Lock()
	isIdle := q.pending == 0
	if !isIdle {
		q.onIdle = do
	}
	q.pendingMu.Unlock()
	if isIdle {
		do()
	}
}

func (q *opQueue) addPending(change int) {
	var onIdle func()
	q.pendingMu.Lock()
	q.pending += change
	if q.pending == 0 {
		onIdle, q.onIdle = q.onIdle, nil
	}
	q.pendingMu.Unlock()
	if onIdle != nil {
		onIdle()
	}
}

// awaitBackground comes before the first round of an op that does not begin with meet.
func (q *opQueue) awaitBackground() {
	if q.backgroundDone != nil {
		<-q.backgroundDone
	}
}

// meet is two rounds: one that only waits for all ranks to make a call, and then next.
//
// If ctx ends during the first, it returns at once. The rounds go on in the background, and next gets that cause as its
// fault. So the others learn why, and all stay in step for the call after this one.
func (q *opQueue) meet(ctx context.Context, call string, fault error, next func(fault error) error) error {
	if q.ranks.size() == 1 {
		return next(fault)
	}
	earlier, roundsOver := q.backgroundDone, make(chan struct{})
	allCame, gaveUp := make(chan error), make(chan struct{})
	go func() {
		defer close(roundsOver)
		if earlier != nil {
			<-earlier
		}
		err := q.ranks.agree(call, fault)
		select {
		case allCame <- err:
		case <-gaveUp:
			if err == nil {
				_ = next(context.Cause(ctx))
			}
		}
	}()
	select {
	case err := <-allCame:
		if err != nil {
			return err
		}
		return next(nil)
	case <-ctx.Done():
		q.backgroundDone = roundsOver
		close(gaveUp)
		return context.Cause(ctx)
	}
}
