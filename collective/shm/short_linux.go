package shm

import (
	"context"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/cpu"
)

// eagerPolls is how often ExchangeShort looks for a message, for about a microsecond, before it takes the general path.
const eagerPolls = 32

// ExchangeShort is Exchange in which a receive may be longer than its message, and a lane has at most one. Package
// collective looks for it.
//
// The time of a small collective is mostly that of this call. So it moves what is ready, or soon is, without the general
// path's bookkeeping.
func (e *end) ExchangeShort(ctx context.Context, sends, recvs []backend.Message) error {
	e.calls.RLock()
	defer e.calls.RUnlock()
	if err := e.monitor.Err(e.job.Rank); err != nil {
		return err
	}
	unsent, unreceived := sends, recvs
	for len(unsent) > 0 && e.trySend(&unsent[0]) {
		unsent = unsent[1:]
	}
	for len(unreceived) > 0 && e.tryReceive(&unreceived[0]) {
		unreceived = unreceived[1:]
	}
	if len(unsent)+len(unreceived) > 0 {
		if err := e.exchangeMessages(ctx, exchange{short: true}, unsent, unreceived); err != nil {
			return err
		}
	}
	for _, m := range sends {
		e.peers[m.Peer].send.prepare(len(m.Data))
	}
	return nil
}

func (e *end) trySend(m *backend.Message) bool {
	r, size := &e.peers[m.Peer].send, len(m.Data)
	if size > e.pieceBytes() || !r.ready(size) || e.monitor.Err(m.Peer) != nil {
		return false
	}
	copy(r.frame(size), m.Data)
	e.publish(r, size, true)
	return true
}

func (e *end) tryReceive(m *backend.Message) bool {
	r := &e.peers[m.Peer].recv
	next := r.nextMark()
	for polls := 0; next == 0 && polls < eagerPolls && !e.crowded; polls++ {
		cpu.Pause(1)
		next = r.nextMark()
	}
	if next&markLast == 0 || next.size() > len(m.Data) {
		return false
	}
	copy(m.Data, r.frame(next.size()))
	e.release(r, next.size())
	return true
}
