package modelstore

import (
	"cmp"
	"context"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// sequence pushes the ops that use a place. They run one after the other, each on a goroutine of its own, so that no
// worker waits for the disk or for another rank.
type sequence struct {
	place
	pusher  ops.Pusher
	sharded shardedNames
	order   *vars.Var // every op overwrites it, so that they run in order and no failure holds up the next
}

// stepsOp is an op in which the ranks take steps together.
type stepsOp struct {
	name string
	// invalid is what is wrong with the call on this rank, if anything.
	invalid error
	// run takes the steps. If fault is not nil, it only tells the other ranks of that, and fails.
	run func(ctx context.Context, fault error) error
	// ended may be nil. It is called whether or not run was.
	ended func()
}

// pushSteps pushes an Always op, because the other ranks wait for this one even if its input has failed.
func (s *sequence) pushSteps(ctx context.Context, op stepsOp, access ...vars.Access) {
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
