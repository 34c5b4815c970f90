package kvstore

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/sched/anomaly"
	"github.com/varflow/varflow/kvstore/internal/mesh"
)

// batchBytes bounds the keys of one batch, and so the memory in which AllReduce mode fuses them.
const batchBytes = 16 << 20

// negotiation is how the workers agree on their Inits, rounds and meetings. One goroutine, the executor, numbers the uses
// in the order in which they were decided, which is the same on all workers, and lets each go ahead.
type negotiation struct {
	*agree.Negotiator[participant]
	mesh     *mesh.Mesh
	executor sync.WaitGroup
	serial   int // of the latest use
}

// participant is this worker's side of one use. It gets one call of one method, which must not block.
type participant interface {
	goAhead(a agreement)
	end(err error)
}

// agreement is what the workers have settled for a use.
type agreement struct {
	// serial is its place among all the store's uses, of any key. The servers match the workers' requests by it.
	serial int
	// choice is the greatest that any worker has offered: for a push its route, for an Init the server that worker 0 has
	// chosen, and for a snapshot whether it compresses.
	choice int
	// transfers takes what the workers must do together for it. It is nil if there are no others.
	transfers *transfers
}

// alone is the serial of a request that waits for no other worker's.
const alone = 0

func startNegotiation(ctx context.Context, c *core, limits agree.Limits) (*negotiation, error) {
	negotiator, err := agree.Open(ctx, c.groups.workers, agree.Config[participant]{
		Limits:     limits,
		BatchBytes: batchBytes,
		Recurs:     c.isPushOfKnownKey,
		Logger:     c.engine.Logger(),
		Closed:     ErrClosed,
		Left:       mesh.ErrFinished,
		LogKind:    flight.Store,
		Stalled:    c.mesh.SpreadStall,
		End:        func(use *agree.Call[participant], err error) { takeParticipant(use).end(err) },
		Contrast:   func(a, b agree.Signature) (string, string) { return string(a), string(b) },

		DetectsAnomalies: anomaly.DetectedBy(c.engine),
	})
	if err != nil {
		return nil, err
	}
	n := &negotiation{Negotiator: negotiator, mesh: c.mesh}
	n.executor.Go(n.execute)
	return n, nil
}

func (c *core) isPushOfKnownKey(useName string) bool {
	name, isPush := strings.CutPrefix(useName, verbPush.prefix())
	c.mu.Lock()
	defer c.mu.Unlock()
	return isPush && c.keys[name] != nil
}

// takeParticipant frees a call's memory for the next use of its name.
func takeParticipant(use *agree.Call[participant]) participant {
	p := use.Value
	use.Value = nil
	use.AllowReuse()
	return p
}

func (n *negotiation) execute() {
	var due transfers
	for batch, ok := n.NextBatch(); ok; batch, ok = n.NextBatch() {
		for i := range batch.Uses {
			n.serial++
			if use := &batch.Uses[i]; use.Call != nil {
				takeParticipant(use.Call).goAhead(agreement{serial: n.serial, choice: use.Choice, transfers: &due})
			} else {
				// This rank has given up, and cannot know what the others transfer for the use.
				due.add(func(context.Context, *collective.Group) error { return ErrClosed }, func(error) {})
			}
		}
		n.Finish(batch, n.carryOut(due))
		due = nil
	}

	cause := n.Err()
	if errors.Is(cause, ErrClosed) {
		cause = backend.Lost(n.Rank(), mesh.ErrFinished)
	}
	n.mesh.EndRounds(n.serial, cause)
}

// transfers are what the workers do on their group for one batch, all in the same order.
type transfers []transfer

type transfer struct {
	run  func(ctx context.Context, g *collective.Group) error
	done callback.Done
}

func (t *transfers) add(run func(context.Context, *collective.Group) error, done callback.Done) {
	*t = append(*t, transfer{run, done})
}

// carryOut stops at the first transfer that fails, and fails the rest with it.
func (n *negotiation) carryOut(left transfers) error {
	if len(left) == 0 {
		return nil
	}
	// They get a goroutine, since a back end may panic or end the one that calls it.
	var outcome callback.Future
	callback.Go(outcome.Done, func() error {
		for ; len(left) > 0; left = left[1:] {
			if err := left[0].run(n.Transfers()); err != nil {
				return err
			}
			left[0].done(nil)
		}
		return nil
	})
	err := outcome.Wait(context.Background())
	if err != nil {
		n.Fail(err)
		for _, t := range left {
			t.done(err)
		}
	}
	return err
}
