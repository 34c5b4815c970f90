package tcp

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/varflow/varflow/collective/backend"
)

// end is one rank.
type end struct {
	job     backend.Job
	peers   []*peer // nil for this rank
	monitor backend.Monitor
	calls   sync.RWMutex // read-locked by each Exchange
	closing sync.Once
}

// peer is the data connection to one rank.
type peer struct {
	socket     *net.TCPConn // under the TLS, if there is any
	send, recv lane
}

func newPeer(rank int, conn net.Conn) *peer {
	p := new(peer)
	under := conn
	if secured, ok := conn.(*tls.Conn); ok {
		under = secured.NetConn()
	}
	p.socket, _ = under.(*net.TCPConn)
	p.send.init(rank, conn, true)
	p.recv.init(rank, conn, false)
	return p
}

func (e *end) Rank() int { return e.job.Rank }

func (e *end) Size() int { return e.job.Size }

func (e *end) Split(ctx context.Context, ranks []int) (backend.Backend, error) {
	return backend.Reconnect(ctx, e, ranks, e.job, e.monitor.Watch(ranks, Open))
}

func (e *end) Abort(cause error) { e.monitor.Abort(cause) }

// changed interrupts the transfers with a rank that can no longer succeed.
func (e *end) changed(rank int) {
	p := e.peers[rank]
	if e.monitor.Err(e.job.Rank) != nil || e.monitor.Silent(rank) {
		_ = p.socket.SetDeadline(expired)
	} else if e.monitor.Err(rank) != nil {
		// It has left. What it sent can still be read, and it waits to see that nothing more is coming.
		_ = p.socket.CloseWrite()
	}
}

// lingerTime bounds how long Close waits for a peer that is stopped.
const lingerTime = time.Second

func (e *end) Close(cause error) error {
	e.closing.Do(func() {
		e.monitor.Close(cause)
		e.calls.Lock()
		defer e.calls.Unlock()
		// To close a socket with unread data would discard what it has yet to send.
		var drains sync.WaitGroup
		for rank, p := range e.peers {
			if p == nil {
				continue
			}
			drains.Go(func() {
				if _ = p.socket.CloseWrite(); !e.monitor.Silent(rank) && !errors.Is(cause, backend.ErrAborted) {
					_ = p.socket.SetReadDeadline(time.Now().Add(lingerTime))
					_, _ = io.Copy(io.Discard, p.socket)
				}
				_ = p.socket.Close()
			})
		}
		drains.Wait()
	})
	return nil
}
