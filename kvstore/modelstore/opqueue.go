package modelstore

import (
	"context"
	"sync"

	"github.com/varflow/varflow/callback"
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

	// givenUp, if set, is closed when the rounds of the last op that gave up waiting are over. order guards it.
	givenUp chan struct{}

	mu      sync.Mutex
	pending int    // the ops of pushRounds that have not ended
	onIdle  func() // called when there are none
}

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

// pushRounds pushes an Always op, because the other ranks wait for this one even if its input has failed. It names none
// of the user's variables, for which the engine might refuse it.
func (q *opQueue) pushRounds(ctx context.Context, op roundsOp, access ...vars.Access) {
	q.count(1)
	started := false
	q.pusher.Push(ctx, ops.Op{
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
			q.count(-1)
		},
	}, append(access, vars.Write(op.outcome), vars.Overwrite(q.order))...)
}

// whenIdle calls do once the ops of pushRounds have ended, which may be now.
func (q *opQueue) whenIdle(do func()) {
	q.mu.Lock()
	q.onIdle = do
	q.mu.Unlock()
	q.count(0)
}

// count adds to the number of pending ops.
func (q *opQueue) count(change int) {
	var onIdle func()
	q.mu.Lock()
	q.pending += change
	if q.pending == 0 {
		onIdle, q.onIdle = q.onIdle, nil
	}
	q.mu.Unlock()
	if onIdle != nil {
		onIdle()
	}
}

// awaitGivenUp comes before the first round of an op that does not begin with meet.
func (q *opQueue) awaitGivenUp() {
	if q.givenUp != nil {
		<-q.givenUp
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
	earlier, roundsOver := q.givenUp, make(chan struct{})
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
		q.givenUp = roundsOver
		close(gaveUp)
		return context.Cause(ctx)
	}
}
