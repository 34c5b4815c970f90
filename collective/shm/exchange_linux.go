package shm

import (
	"context"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/spin"
)

// transfer is what is left of one message.
type transfer struct {
	ring *ring
	data []byte
}

// piecesPerRing lets a receiver copy one piece out while the sender copies the next in.
const piecesPerRing = 8

func (e *end) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	e.calls.RLock()
	defer e.calls.RUnlock()
	if err := e.monitor.Err(e.job.Rank); err != nil {
		return err
	}
	open := make([]transfer, 0, 16)
	for _, m := range sends {
		if err := e.monitor.Err(m.Peer); err != nil {
			return err
		}
		open = append(open, transfer{&e.peers[m.Peer].send, m.Data})
	}
	for _, m := range recvs {
		open = append(open, transfer{&e.peers[m.Peer].recv, m.Data})
	}

	wait := spin.Wait{Crowded: e.crowded, Remote: true}
	for moved := false; ; {
		if open, moved = e.advance(open); len(open) == 0 {
			return nil
		}
		if moved {
			wait.Reset()
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
		} else if !wait.Again() {
			needs := make([]need, len(open))
			for i, t := range open {
				needs[i] = need{t.ring, 1}
			}
			if err := e.sleep(ctx, needs); err != nil {
				return err
			}
		}
	}
}

// advance moves up to one piece of each message that is first on its ring, and returns what is left.
func (e *end) advance(open []transfer) (left []transfer, moved bool) {
	left = open[:0]
	for _, t := range open {
		r, want := t.ring, min(padded(len(t.data)), e.ringBytes/piecesPerRing)
		if !r.held {
			if window := r.window(want); len(window) > 0 {
				window = window[:min(len(window), want)]
				t.data = t.data[r.copy(window, t.data):]
				e.pass(r, len(window))
				if moved = true; len(t.data) == 0 {
					continue
				}
			}
		}
		left, r.held = append(left, t), true
	}
	for _, t := range left {
		t.ring.held = false
	}
	return left, moved
}
