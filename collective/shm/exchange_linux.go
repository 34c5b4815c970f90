package shm

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/comm/longbatch"
)

// transfer is what is left of one message.
type transfer struct {
	ring *ring
	data []byte
}

// exchange is how the messages of one call are to be moved.
type exchange struct {
	// short lets a message be shorter than its receive.
	short bool
	// streaming writes what is received past the caches.
	streaming bool
	// morePolls lengthens the first wait for a peer that is known to be at work on this call.
	morePolls int
	// ownSrc is copied to ownDst piece by piece between the frames, so that data which is also sent is read only once.
	ownDst, ownSrc []byte
}

// piecesPerRing lets a receiver copy one piece out while the sender copies the next in.
const piecesPerRing = 8

// pieceBytes is the size of the longest frame.
func (e *end) pieceBytes() int { return e.ringBytes / piecesPerRing }

func (e *end) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	if longbatch.IsLong(sends, recvs, e.job.Size) {
		return longbatch.Exchange(ctx, e, sends, recvs)
	}
	e.calls.RLock()
	defer e.calls.RUnlock()
	return e.exchangeMessages(ctx, &exchange{}, sends, recvs)
}

// ExchangeShort is Exchange in which a receive may be longer than its message. Package collective looks for it.
func (e *end) ExchangeShort(ctx context.Context, sends, recvs []backend.Message) error {
	e.calls.RLock()
	defer e.calls.RUnlock()
	return e.exchangeMessages(ctx, &exchange{short: true}, sends, recvs)
}

// exchangeMessages needs a read lock on calls, as does all that touches a ring.
func (e *end) exchangeMessages(ctx context.Context, x *exchange, sends, recvs []backend.Message) error {
	if err := e.monitor.Err(e.job.Rank); err != nil {
		return err
	}
	for _, m := range sends {
		if err := e.monitor.Err(m.Peer); err != nil {
			return err
		}
	}
	if unsent, unreceived := e.moveEagerly(x, sends, recvs); len(unsent)+len(unreceived) > 0 {
		if err := e.finish(ctx, x, unsent, unreceived); err != nil {
			return err
		}
	}
	for _, m := range sends {
		e.peers[m.Peer].send.prepare(len(m.Data))
	}
	return nil
}

func (e *end) finish(ctx context.Context, x *exchange, sends, recvs []backend.Message) error {
	open := make([]transfer, 0, 16)
	for _, m := range sends {
		open = append(open, transfer{&e.peers[m.Peer].send, m.Data})
	}
	for _, m := range recvs {
		open = append(open, transfer{&e.peers[m.Peer].recv, m.Data})
	}

	wait := e.newWait()
	for {
		var moved bool
		var err error
		open, moved, err = e.advance(x, open)
		switch {
		case err != nil:
			return err
		case len(open) == 0 && len(x.ownSrc) == 0:
			return nil
		case moved:
			wait.Reset()
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
		case !wait.Again():
			if err := e.sleep(ctx, e.needsOf(open)); err != nil {
				return err
			}
		}
	}
}

// needsOf returns what the first message on each ring waits for.
func (e *end) needsOf(open []transfer) (needs []need) {
	for _, t := range open {
		if !t.ring.held {
			t.ring.held = true
			needs = append(needs, need{t.ring, min(len(t.data), e.pieceBytes())})
		}
	}
	for _, n := range needs {
		n.ring.held = false
	}
	return needs
}

// advance moves up to one frame of each message that is first on its ring, and returns what is left.
func (e *end) advance(x *exchange, open []transfer) (left []transfer, moved bool, err error) {
	left = open[:0]
	for _, t := range open {
		done := false
		if size := min(len(t.data), e.pieceBytes()); err == nil && !t.ring.held && t.ring.ready(size) {
			moved = true
			if t.ring.sending {
				done = e.sendFrame(&t, size)
			} else {
				done, err = e.receiveFrame(x, &t)
			}
		}
		if !done {
			t.ring.held = true
			left = append(left, t)
		}
	}
	for _, t := range left {
		t.ring.held = false
	}
	if len(x.ownSrc) > 0 {
		moved = true
		x.copyOwn(e.pieceBytes())
	}
	return left, moved, err
}

func (e *end) sendFrame(t *transfer, size int) (done bool) {
	copy(t.ring.frame(size), t.data)
	t.data = t.data[size:]
	done = len(t.data) == 0
	e.publish(t.ring, size, done)
	return done
}

func (e *end) receiveFrame(x *exchange, t *transfer) (done bool, err error) {
	m := t.ring.nextMark()
	if !x.fits(m, t.data) {
		return false, outOfStep(t.ring)
	}
	size := m.size()
	x.copyOut(t.data[:size], t.ring.frame(size))
	t.data = t.data[size:]
	e.release(t.ring, size)
	return m&markLast != 0, nil
}

// fits tells whether a frame may go into what is left of a receive.
func (x *exchange) fits(m mark, room []byte) bool {
	if m&markLast != 0 && !x.short {
		return m.size() == len(room)
	}
	return m.size() <= len(room)
}

func (x *exchange) copyOwn(most int) {
	if size := min(len(x.ownSrc), most); size > 0 {
		x.copyOut(x.ownDst[:size], x.ownSrc[:size])
		x.ownDst, x.ownSrc = x.ownDst[size:], x.ownSrc[size:]
	}
}

func (x *exchange) copyOut(dst, src []byte) {
	if x.streaming {
		cpu.CopyStreaming(dst, src)
	} else {
		copy(dst, src)
	}
}

func outOfStep(r *ring) error {
	return fmt.Errorf("%w: the ranks are out of step: a message from rank %d has not the length of its receive", backend.ErrMismatch, r.peer)
}
