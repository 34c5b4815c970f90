package kvstore

import (
	"cmp"
	"context"
	"fmt"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/ctxkey"
	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/internal/fault"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// Barrier waits for this worker's calls so far, and then for all other workers to have done the same.
func (s *Store) Barrier(ctx context.Context) error {
	if err := recording.Forbid(ctx, "Store.Barrier"); err != nil {
		return err
	}
	if !s.IsWorker() {
		return fmt.Errorf("kvstore: %w", errServer)
	}
	if s.negotiation == nil {
		return s.settle(ctx)
	}
	outcome := s.pushJointCall(ctx, "barrier", s.afterCallsSoFar(ctx), func(fault error) error {
		return s.meet(&meeting{name: "barrier", offer: agree.Offer{Fault: fault, Step: agree.StepOf(ctx)}})
	})
	return s.engine.Wait(ctx, outcome)
}

// settle waits for this worker's calls so far. Their errors stay with the engine.
func (c *core) settle(ctx context.Context) error {
	c.engine.Clear(ctx, c.open)
	return c.engine.Wait(ctx, c.open)
}

// afterCallsSoFar returns the accesses of an op that follows this worker's calls so far, and holds no later one back.
func (c *core) afterCallsSoFar(ctx context.Context) []vars.Access {
	c.engine.Clear(ctx, c.open)
	return []vars.Access{vars.Read(c.open)}
}

// betweenCalls returns the accesses of an op that follows this worker's calls so far, and that all later ones follow.
func (c *core) betweenCalls() []vars.Access {
	return []vars.Access{vars.Access(dep.NewAccess((*dep.Var)(c.open), dep.Replace))}
}

// pushJointCall pushes the op of a call that blocks and that all workers make. The variable that it returns holds its outcome.
//
// The other workers count on this one's meetings. So body always runs, and to its end, even if the caller has stopped
// waiting. It is given the reason why the call cannot succeed, if there is one, to offer at its first meeting.
func (c *core) pushJointCall(ctx context.Context, name string, access []vars.Access, body func(fault error) error) *vars.Var {
	outcome, hadTurn := vars.New(name), false
	c.engine.Push(ctxkey.Uncancellable(ctx), ops.Op{
		Name: name, Always: true,
		Async: func(opCtx context.Context, done callback.Done) {
			hadTurn = true
			cause := cmp.Or(fault.OfInput(ops.InputErr(opCtx)), context.Cause(ctx))
			callback.Go(func(err error) {
				if err != nil {
					err = dep.Refusal{Cause: err} // which fails the outcome, and not the store
				}
				done(err)
			}, func() error { return body(cause) })
		},
		OnComplete: func(refusal error) {
			if !hadTurn {
				callback.Go(func(error) {}, func() error { return body(refusal) })
			}
		},
	}, append(access, vars.Overwrite(outcome))...)
	return outcome
}

// meeting is a use that no op stands for. It succeeds on all workers or on none.
type meeting struct {
	name  string
	offer agree.Offer
	// transfer, if set, is what the workers do together once they have agreed.
	transfer func(ctx context.Context, g *collective.Group, choice int) error

	outcome callback.Future
}

// meet blocks until all workers have come to a meeting of the same name. A worker that is alone makes no transfer.
func (c *core) meet(m *meeting) error {
	if c.negotiation == nil {
		return m.offer.Fault
	}
	use, err := c.negotiation.Begin(m.name)
	if err != nil {
		return err
	}
	use.Value = m
	c.negotiation.Offer(use, &m.offer)
	return m.outcome.Wait(context.Background()) // It ends with the negotiation.
}

// shareOutcome returns an error on all workers if any has one. A worker that has one gets its own.
func (c *core) shareOutcome(name string, own error) error {
	shared := c.meet(&meeting{name: name, offer: agree.Offer{Fault: own}})
	return cmp.Or(own, shared)
}

func (m *meeting) proceed(a agreement) {
	if m.transfer == nil {
		m.end(nil)
		return
	}
	a.transfers.add(func(ctx context.Context, g *collective.Group) error { return m.transfer(ctx, g, a.choice) }, m.end)
}

func (m *meeting) end(err error) { m.outcome.Done(err) }
