package local

import (
	"context"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/cpu"
)

// eagerPolls is how often ExchangeShort looks for a message, for about a microsecond, before it takes the general path.
const eagerPolls = 32

// ExchangeShort is Exchange in which a receive may be longer than its message, and a lane has at most one. It buffers
// every send. Package collective looks for it.
//
// The time of a small collective is mostly that of this call. So it moves what is ready, or soon is, without the general
// path's bookkeeping.
func (e *end) ExchangeShort(ctx context.Context, sends, recvs []backend.Message) error {
	if err := e.obstacle(e.rank); err != nil {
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
		if err := e.exchange(ctx, unsent, unreceived, true); err != nil {
			return err
		}
	}
	for _, m := range sends {
		e.lane(e.rank, m.Peer).prepare(len(m.Data))
	}
	return nil
}

func (e *end) trySend(m *backend.Message) bool {
	return e.gone[m.Peer].Load() == nil && e.lane(e.rank, m.Peer).post(m.Data, false) != 0
}

// tryReceive leaves a message that does not fit in its lane, for the general path to report.
func (e *end) tryReceive(m *backend.Message) bool {
	l := e.lane(m.Peer, e.rank)
	for polls := 0; polls < eagerPolls && !e.crowded && !l.hasMessage(); polls++ {
		cpu.Pause(1)
	}
	taken, _ := l.take(m.Data, true)
	return taken
}
