package tcp

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"time"
)

// link is the data connection to one peer in one group, which in a split may not exist yet.
//
// It is made when either rank first sends, and always by the higher rank, so two that send at once get one connection.
// The lower rank asks for it by ringing through the monitor. Both sides act in the background, so a send does not wait
// for the receiver to make a call.
//
//	idle        -> handshaking  this rank dials, or accepts the peer
//	handshaking -> connected    the handshake succeeds
//	handshaking -> idle         it fails
//	idle        -> dead         the peer leaves
//	not yet connected -> dead   the group is aborted or closed, or the peer falls silent
//
// A peer's leaving does not cut a handshake short. The peer may have finished its side, sent and closed, and its goodbye
// comes by another connection. A rank is in the handshake before its peer can finish, so if the goodbye finds the link
// idle, nothing was sent.
type link struct {
	settled chan struct{} // closed when the link is connected or dead

	mu          sync.Mutex
	state       linkState
	conn        net.Conn
	socket      *net.TCPConn       // under the TLS, if there is any
	cancelDial  context.CancelFunc // of the handshake under way, if this rank dials
	peerLeft    bool
	interrupted bool
}

type linkState int

const (
	linkIdle linkState = iota
	linkHandshaking
	linkConnected
	linkDead
)

// connection returns nil unless the link is connected.
func (k *link) connection() net.Conn {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.conn
}

// beginHandshake tells whether the link was idle. If so, the caller must call endHandshake.
func (k *link) beginHandshake(cancelDial context.CancelFunc) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.state != linkIdle {
		return false
	}
	k.state, k.cancelDial = linkHandshaking, cancelDial
	return true
}

// endHandshake takes over conn, which is nil if the handshake has failed.
func (k *link) endHandshake(conn net.Conn) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.cancelDial = nil
	switch {
	case k.state == linkDead:
		if conn != nil {
			_ = socketOf(conn).Close()
		}
		return
	case conn == nil:
		k.state = linkIdle
	default:
		k.conn, k.socket = conn, socketOf(conn)
		k.settleLocked(linkConnected)
	}
	if k.peerLeft {
		k.stopSendingLocked()
	}
}

func socketOf(conn net.Conn) *net.TCPConn {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	socket, _ := conn.(*net.TCPConn)
	return socket
}

func (k *link) settleLocked(state linkState) {
	k.state = state
	close(k.settled)
}

// notePeerLeft ends the sending. What the peer has sent can still be read.
func (k *link) notePeerLeft() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.peerLeft = true
	k.stopSendingLocked()
}

// stopSendingLocked leaves a handshake alone, since endHandshake calls it again.
func (k *link) stopSendingLocked() {
	switch k.state {
	case linkIdle:
		k.settleLocked(linkDead)
	case linkConnected:
		_ = k.socket.CloseWrite() // the peer waits to see that nothing more is coming
	}
}

// interrupt fails the waiting and later transfers in both directions. Only its first call counts, so that a late one
// cannot cut close short.
func (k *link) interrupt() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.interrupted {
		return
	}
	k.interrupted = true
	switch k.state {
	case linkIdle, linkHandshaking:
		k.settleLocked(linkDead)
	case linkConnected:
		_ = k.socket.SetDeadline(expired)
	}
	if k.cancelDial != nil {
		k.cancelDial()
	}
}

// lingerTime bounds how long Close waits for a peer that is stopped.
const lingerTime = time.Second

// close frees the socket of a link that is connected and has been interrupted. With linger it first reads to the end,
// because to close a socket with unread data would discard what it has yet to send.
func (k *link) close(linger bool) {
	_ = k.socket.CloseWrite()
	if linger {
		_ = k.socket.SetReadDeadline(time.Now().Add(lingerTime))
		_, _ = io.Copy(io.Discard, k.socket)
	}
	_ = k.socket.Close()
}
