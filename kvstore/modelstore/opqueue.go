package modelstore

import (
	"cmp"
	"context"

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

	// abandoned, if set, is closed when the rounds of the last op that gave up waiting are over. order guards it.
	abandoned chan struct{}
}

// roundsOp is an op in which the ranks go through rounds together.
type roundsOp struct {
	name string
	// invalid is what is wrong with the call on this rank, if anything.
	invalid error
	// run goes through the rounds. If fault is not nil, it only tells the other ranks of that, and fails.
	run func(ctx context.Context, fault error) error
	// ended may be nil. It is called whether or not run was.
	ended func()
}

// pushRounds pushes an Always op, because the other ranks wait for this one even if its input has failed.
func (s *opQueue) pushRounds(ctx context.Context, op roundsOp, access ...vars.Access) {
	started := false
	s.pusher.Push(ctx, ops.Op{
		Name:   op.name,
		Always: true,
		Async: func(ctx context.Context, done callback.Done) {
			started = true
			inputErr := ops.InputErr(ctx)
			callback.Go(done, func() error {
				err := op.run(ctx, cmp.Or(op.invalid, inputErr))
				if op.invalid == nil && inputErr != nil {
					return inputErr // as it is, so that the op counts as skipped, and is no second failure
				}
				return err
			})
		},
		OnComplete: func(err error) {
			if !started { // the engine has closed, so this rank will never come
				_ = s.ranks.leave(err)
			}
			if op.ended != nil {
				op.ended()
			}
		},
	}, append(access, vars.Overwrite(s.order))...)
}

// awaitAbandoned comes before the first round of an op that does not begin with meet.
func (s *opQueue) awaitAbandoned() {
	if s.abandoned != nil {
		<-s.abandoned
	}
}

// meet is a first round that only waits for all ranks to make a call. If ctx ends sooner, it returns at once. The round
// then goes on in the background, followed by giveUp, which must be the next round, with that cause as its fault. So the
// others learn why, and all stay in step for the next call.
func (s *opQueue) meet(ctx context.Context, call string, fault error, giveUp func(cause error)) error {
	if s.ranks.size() == 1 {
		return fault
	}
	earlier := s.abandoned
	met, gaveUp, over := make(chan error), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(over)
		if earlier != nil {
			<-earlier
		}
		err := s.ranks.agree(call, fault)
		select {
		case met <- err:
		case <-gaveUp:
			if err == nil {
				giveUp(context.Cause(ctx))
			}
		}
	}()
	select {
	case err := <-met:
		return err
	case <-ctx.Done():
		s.abandoned = over
		close(gaveUp)
		return context.Cause(ctx)
	}
}
