package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/shortage"
)

// connectLane gives a lane its link's connection, or prepares it to wait for one. Only a send has one made, because a
// rank often waits on peers that never send to it.
func (e *end) connectLane(l *lane) {
	if conn := l.link.connection(); conn != nil {
		l.attach(conn)
		return
	}
	l.interrupted = make(chan struct{})
	switch {
	case !l.sending:
	case l.peer < e.job.Rank:
		e.startDial(l.peer)
	default:
		e.monitor.Ring(l.peer)
	}
}

// startDial connects to a lower rank in the background, unless that is done or under way. A failure aborts the group,
// since the peer may be waiting for the connection, and no call of this rank may be there to report it.
func (e *end) startDial(lower int) {
	link := &e.peers[lower].link
	ctx, cancel := context.WithCancel(context.Background())
	if !link.beginHandshake(cancel) {
		cancel()
		return
	}
	e.dials.Go(func() {
		defer cancel()
		conn, err := e.dial(ctx, lower)
		if err != nil && e.monitor.Err(lower) == nil {
			cause := fmt.Errorf("%w: cannot connect to rank %d: %w", backend.ErrAborted, lower, err)
			e.monitor.Abort(&backend.RankError{Rank: e.job.Rank, Err: cause})
		}
		link.endHandshake(conn)
	})
}

// dial tries until the peer has left, or for PeerTimeout. A refusal is tried again like any failure, because it is what
// a peer answers that has closed the group, and whose goodbye is on its way.
func (e *end) dial(ctx context.Context, lower int) (net.Conn, error) {
	addresses := e.peers[lower].addresses
	id := connID{e.id, uint32(e.job.Rank), dataChannel, uint32(lower)}
	left := e.monitor.Left(lower)
	attempts, cancel := context.WithTimeout(ctx, e.job.PeerTimeout)
	defer cancel()

	last := errors.New("it does not answer, and may be out of descriptors")
	for delay := time.Millisecond; attempts.Err() == nil; delay = min(2*delay, redialDelay) {
		conn, err := e.family.credentials.dialEach(attempts, addresses, id, left)
		if err == nil || shortage.Is(err) {
			return conn, shortage.Explain(err)
		}
		if attempts.Err() == nil {
			last = err
		}
		select {
		case <-time.After(delay):
		case <-attempts.Done():
		case <-left:
			return nil, err
		}
	}

	// A peer that stopped during the handshake is about to be lost for its silence, which is no reason to abort.
	select {
	case <-time.After(min(noticeDelay, e.job.PeerTimeout)):
	case <-left:
	case <-ctx.Done():
	}
	return nil, fmt.Errorf("no connection to %s in %v: %v", strings.Join(addresses, " or "), e.job.PeerTimeout, last) //nolint:errorlint // it must not pass for the end of a caller's context
}

// greetingTimeout is how long one of a rank's several addresses may stay silent before the next has its turn.
const greetingTimeout = 2 * time.Second

// dialEach makes one attempt at each address in turn, until one succeeds. Unlike dialAny it returns between attempts,
// so that its caller notices a peer that has left. It does not wait for such a peer's greeting either, because a connection
// that is made just as its listener closes may stay open at this end.
func (c *credentials) dialEach(ctx context.Context, addresses []string, id connID, left <-chan struct{}) (conn net.Conn, err error) {
	for _, address := range addresses {
		ungreeted, cancel := untilClosed(ctx, left)
		if len(addresses) > 1 {
			defer time.AfterFunc(greetingTimeout, cancel).Stop()
		}
		conn, err = c.dialIfGreeted(ctx, ungreeted, address, id)
		cancel()
		if err == nil || shortage.Is(err) {
			break
		}
	}
	return conn, err
}

// untilClosed returns a context that also ends when done is closed.
func untilClosed(parent context.Context, done <-chan struct{}) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	go func() {
		select {
		case <-done:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// dialIfGreeted waits for the greeting only until ungreeted ends. That does not bound the rest of the handshake, since the
// listener may by then have accepted it.
func (c *credentials) dialIfGreeted(ctx, ungreeted context.Context, address string, id connID) (net.Conn, error) {
	conn, g, err := c.awaitGreeting(ungreeted, address)
	if err != nil {
		return nil, err
	}
	if err := guarded(ctx, conn, func() error { return c.answerGreeting(conn, g, id) }); err != nil {
		return nil, err
	}
	return conn, nil
}
