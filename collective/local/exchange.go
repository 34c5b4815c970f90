package local

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/spin"
	"github.com/varflow/varflow/internal/comm/longbatch"
)

// transfer is one message of an Exchange that is not yet complete.
type transfer struct {
	backend.Message
	lane   *lane
	side   int
	short  bool   // it is of ExchangeShort
	number uint64 // of a loan that has been posted
}

func (e *end) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	if longbatch.IsLong(sends, recvs, e.size) {
		return longbatch.Exchange(ctx, e, sends, recvs)
	}
	return e.exchange(ctx, sends, recvs, false)
}

func (e *end) exchange(ctx context.Context, sends, recvs []backend.Message, short bool) error {
	if err := e.obstacle(e.rank); err != nil {
		return err
	}
	var room [16]transfer
	open := room[:0]
	for _, m := range sends {
		if err := e.obstacle(m.Peer); err != nil {
			return err
		}
		open = append(open, transfer{Message: m, lane: e.lane(e.rank, m.Peer), side: sender, short: short})
	}
	for _, m := range recvs {
		open = append(open, transfer{Message: m, lane: e.lane(m.Peer, e.rank), side: receiver, short: short})
	}

	wait := spin.Wait{Crowded: e.crowded}
	var err error
	for len(open) > 0 && err == nil {
		before := len(open)
		switch open, err = advance(open); {
		case err != nil || len(open) < before:
			wait.Reset()
		case !wait.Again():
			open, err = e.sleep(ctx, open)
		}
	}
	for _, t := range open {
		if t.number != 0 {
			t.lane.revoke()
		}
	}
	return err
}

// advance moves each transfer as far as it goes, and returns those that are left.
func advance(open []transfer) ([]transfer, error) {
	var failure error
	left := open[:0]
	for _, t := range open {
		done := false
		switch {
		case t.number != 0:
			done = t.lane.taken.Load() >= t.number
		case t.lane.sides[t.side].held:
			// An earlier message on its lane comes first.
		case t.side == sender:
			lend := !t.short && len(t.Data) > copiedBytes
			t.number = t.lane.post(t.Data, lend)
			done = t.number != 0 && !lend
		default:
			var err error
			done, err = t.lane.take(t.Data, t.short)
			failure = cmp.Or(failure, err)
		}
		if !done {
			left = append(left, t)
			if t.number == 0 {
				t.lane.sides[t.side].held = true
			}
		}
	}
	for _, t := range left {
		t.lane.sides[t.side].held = false
	}
	return left, failure
}

// sleep blocks until there may be progress, or fails if there cannot be.
func (e *end) sleep(ctx context.Context, open []transfer) ([]transfer, error) {
	b := make(bell, 1)
	hung := make([]*atomic.Pointer[bell], len(open))
	for i, t := range open {
		hung[i] = &t.lane.bells[t.side]
		hung[i].Store(&b)
	}
	defer func() {
		for _, hook := range hung {
			hook.Store(nil)
		}
	}()

	// Obstacles are read before the last look, so what a rank did before it closed is seen.
	var obstacle error
	for _, t := range open {
		obstacle = cmp.Or(obstacle, e.obstacle(t.Peer))
	}
	left, err := advance(open)
	if err != nil || len(left) < len(open) {
		return left, err
	}
	if obstacle != nil {
		return left, obstacle
	}
	select {
	case <-b:
		return left, nil
	case <-ctx.Done():
		return left, context.Cause(ctx)
	}
}
