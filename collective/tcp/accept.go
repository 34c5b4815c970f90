package tcp

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/varflow/varflow/internal/base/listening"
	"github.com/varflow/varflow/internal/base/shortage"
)

// claimFunc reserves a connection for a dialer that has proved itself, before that dialer is told so. It returns nil to
// refuse it. Otherwise done is called once: with the connection, or with nil if the handshake has failed after all.
type claimFunc func(id connID) (done func(net.Conn))

// acceptor runs the listener's side of the handshake, and hands over the connections that are expected. Anyone else is
// turned away, and harms nothing.
type acceptor struct {
	listener    net.Listener
	credentials *credentials
	claim       claimFunc
	maxPending  int
	cancel      context.CancelFunc
	goroutines  sync.WaitGroup
	// starved offers the reason why nothing can be accepted, for as long as that lasts. Only a rank that needs a connection
	// should listen, since to accept fails for lack of a descriptor even if nobody has dialed.
	starved chan error

	mu      sync.Mutex
	pending []net.Conn // those in their handshake, oldest first
}

// The handshakes under way are bounded, so that strangers who connect and say nothing cannot use up the process's
// descriptors. The oldest gives way to the newest, and a rank whose handshake is dropped dials again.
const (
	basePending    = 128
	pendingPerRank = 4
)

// startAcceptor takes over listener, for a job with this number of ranks.
func startAcceptor(listener net.Listener, c *credentials, ranks int, claim claimFunc) *acceptor {
	ctx, cancel := context.WithCancel(context.Background())
	a := &acceptor{listener: listener, credentials: c, claim: claim, maxPending: basePending + pendingPerRank*ranks, cancel: cancel}
	a.starved = make(chan error)
	a.goroutines.Go(func() { a.run(ctx) })
	return a
}

func (a *acceptor) run(ctx context.Context) {
	for {
		conn := a.accept(ctx)
		if conn == nil {
			return
		}
		if a.credentials.tls != nil {
			conn = tls.Server(conn, a.credentials.tls)
		}
		a.addPending(conn)
		a.goroutines.Go(func() { a.handshake(ctx, conn) })
	}
}

// shortageTime is how long a lack of descriptors or memory may last before it counts.
const shortageTime = 500 * time.Millisecond

// accept returns the next connection, or nil once ctx has ended.
func (a *acceptor) accept(ctx context.Context) net.Conn {
	var failingSince time.Time
	for {
		conn, err := a.listener.Accept()
		if err == nil {
			return conn
		}
		if failingSince.IsZero() {
			failingSince = time.Now()
		}
		// Strangers must not be able to fail the job, so a shortage is reported only once their descriptors are free.
		var starved chan<- error
		if shortage.Is(err) && time.Since(failingSince) > shortageTime && a.expirePending() == 0 {
			starved = a.starved
		}
		select {
		case starved <- shortage.Explain(err):
		case <-time.After(redialDelay):
		case <-ctx.Done():
			return nil
		}
	}
}

// expirePending cuts the handshakes under way short, and returns their number.
func (a *acceptor) expirePending() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, conn := range a.pending {
		_ = conn.SetReadDeadline(expired)
	}
	return len(a.pending)
}

func (a *acceptor) handshake(ctx context.Context, conn net.Conn) {
	var done func(net.Conn)
	err := guarded(ctx, conn, func() error {
		return a.credentials.admit(conn, func(id connID) bool {
			done = a.claim(id)
			return done != nil
		})
	})
	a.removePending(conn)
	switch {
	case done == nil:
	case err != nil:
		done(nil)
	default:
		done(conn)
	}
}

// addPending bounds a handshake. Only its reads are ever cut short, since a dialer that has been told that it is accepted
// may already be sending.
func (a *acceptor) addPending(conn net.Conn) {
	_ = conn.SetReadDeadline(time.Now().Add(handshakeTimeout))
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.pending) == a.maxPending {
		_ = a.pending[0].SetReadDeadline(expired)
		a.pending = slices.Delete(a.pending, 0, 1)
	}
	a.pending = append(a.pending, conn)
}

func (a *acceptor) removePending(conn net.Conn) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if i := slices.Index(a.pending, conn); i >= 0 {
		a.pending = slices.Delete(a.pending, i, i+1)
	}
	_ = conn.SetReadDeadline(time.Time{})
}

// close stops listening, and returns when every handshake has ended.
func (a *acceptor) close() {
	a.cancel()
	_ = listening.Close(a.listener)
	a.goroutines.Wait()
}
