package tcp

import (
	"net"
	"sync"
)

// expectedConns is a fixed set of connections that a rank waits for while it starts.
type expectedConns struct {
	accepted chan acceptedConn // has room for all

	mu        sync.Mutex
	unclaimed map[connID]bool
}

type acceptedConn struct {
	id   connID
	conn net.Conn
}

func expect(ids []connID) *expectedConns {
	x := &expectedConns{accepted: make(chan acceptedConn, len(ids)), unclaimed: map[connID]bool{}}
	for _, id := range ids {
		x.unclaimed[id] = true
	}
	return x
}

// claim is a claimFunc.
func (x *expectedConns) claim(id connID) func(net.Conn) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.unclaimed[id] {
		return nil
	}
	delete(x.unclaimed, id)
	return func(conn net.Conn) {
		if conn != nil {
			x.accepted <- acceptedConn{id, conn}
			return
		}
		x.mu.Lock()
		defer x.mu.Unlock()
		x.unclaimed[id] = true
	}
}

// discard hangs up on the connections that nobody has taken. The acceptor must be closed first.
func (x *expectedConns) discard() {
	for len(x.accepted) > 0 {
		_ = (<-x.accepted).conn.Close()
	}
}
