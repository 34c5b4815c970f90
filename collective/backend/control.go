package backend

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// control is what the monitors of a group and of its splits share: one connection to each peer, a goroutine that reads
// it, and one that sends heartbeats.
//
// A ring, an abort and a goodbye name their group, and go to that group's monitor alone. They are dropped if it is closed.
// Heartbeats belong to the connection, so silence, like the connection's end, loses the peer in every group.
//
// A rank that has closed its last group asks each peer to hang up, after all its goodbyes. If it hung up itself with
// heartbeats unread, the system could discard a goodbye on the way.
type control struct {
	conns []*controlConn // by rank in the first group, and nil for this rank
	stop  chan struct{}  // closed with the last group
	loops sync.WaitGroup

	mu     sync.Mutex
	groups map[uint64]bool // the ids of the open groups
}

// controlConn is the connection to one peer.
type controlConn struct {
	conn net.Conn

	writeMu sync.Mutex
	unsent  []byte

	// These are guarded by control.mu.
	members map[uint64]*member // the peer in each open group that has it, by the group's id
	failure error              // why the connection has ended, or nil
	silent  bool               // it ended because the heartbeats stopped
}

// noticeTimeout bounds how long Abort and Close wait for a peer that is stopped.
const noticeTimeout = time.Second

func newControl(conns []net.Conn) *control {
	c := &control{conns: make([]*controlConn, len(conns)), stop: make(chan struct{}), groups: map[uint64]bool{}}
	for rank, conn := range conns {
		if conn != nil {
			c.conns[rank] = &controlConn{conn: conn, members: map[uint64]*member{}}
		}
	}
	return c
}

func (c *control) start(timeout time.Duration) {
	interval := timeout / beatsPerTimeout
	for conn := range c.all {
		c.loops.Go(func() { c.watch(conn, interval) })
	}
	if interval > 0 {
		c.loops.Go(func() { c.beat(interval) })
	}
}

func (c *control) all(yield func(*controlConn) bool) {
	for _, conn := range c.conns {
		if conn != nil && !yield(conn) {
			return
		}
	}
}

// addLocked has a group's notices delivered to m. A peer whose connection has ended is lost to it from the start.
func (c *control) addLocked(m *Monitor) {
	c.groups[m.id] = true
	for rank, p := range m.others {
		p.conn.members[m.id] = p
		if p.conn.failure != nil {
			p.leave(Lost(rank, p.conn.failure), p.conn.silent)
		}
	}
}

// remove undoes addLocked, and tells whether m was the last group.
func (c *control) remove(m *Monitor) (last bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.groups, m.id)
	for _, p := range m.others {
		delete(p.conn.members, m.id)
	}
	return len(c.groups) == 0
}

// close returns when the connections and goroutines have ended.
func (c *control) close() {
	close(c.stop)
	hangUp := notice{kind: noticeHangUp}.encode()
	var senders sync.WaitGroup
	for conn := range c.all {
		senders.Go(func() { conn.send(hangUp) })
	}
	impatient := time.AfterFunc(noticeTimeout, func() {
		for conn := range c.all {
			_ = conn.conn.Close()
		}
	})
	defer impatient.Stop()
	senders.Wait()
	c.loops.Wait()
}

// send writes a notice, and leaves a broken connection to be noticed by its reader. What a stopped peer does not take
// in time goes ahead of the next notice or heartbeat, because the other groups still need the stream whole. TLS
// refuses all later writes, so there the peer loses this rank for its silence.
func (c *controlConn) send(encoded []byte) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	if len(c.unsent) > 0 {
		encoded = append(c.unsent, encoded...)
	}
	c.unsent = nil
	_ = c.conn.SetWriteDeadline(time.Now().Add(noticeTimeout))
	if n, err := c.conn.Write(encoded); errors.Is(err, os.ErrDeadlineExceeded) {
		c.unsent = append(c.unsent, encoded[n:]...)
	}
}
