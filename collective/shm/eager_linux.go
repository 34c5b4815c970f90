package shm

import (
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/cpu"
)

// eagerPolls is how often moveEagerly looks for a message, for about a microsecond.
const eagerPolls = 32

// moveEagerly moves the first messages for as long as each is one frame and is ready, or soon is, and returns the rest. That
// is all of a small collective, whose time would otherwise go to the bookkeeping of advance.
func (e *end) moveEagerly(x *exchange, sends, recvs []backend.Message) (unsent, unreceived []backend.Message) {
	for len(sends) > 0 && e.trySend(&sends[0]) {
		sends = sends[1:]
	}
	if len(sends) > 0 {
		return sends, recvs
	}
	x.copyOwn(len(x.ownSrc))
	for len(recvs) > 0 && e.tryReceive(x, &recvs[0]) {
		recvs = recvs[1:]
	}
	return nil, recvs
}

func (e *end) trySend(m *backend.Message) bool {
	r, size := &e.peers[m.Peer].send, len(m.Data)
	if size > e.pieceBytes() || !r.ready(size) {
		return false
	}
	copy(r.frame(size), m.Data)
	e.publish(r, size, true)
	return true
}

func (e *end) tryReceive(x *exchange, m *backend.Message) bool {
	r := &e.peers[m.Peer].recv
	next := r.nextMark()
	for polls := 0; next == 0 && polls < eagerPolls+x.morePolls && !e.crowded; polls++ {
		cpu.Pause(1)
		next = r.nextMark()
	}
	if next&markLast == 0 || !x.fits(next, m.Data) {
		return false
	}
	copy(m.Data, r.frame(next.size()))
	e.release(r, next.size())
	return true
}
