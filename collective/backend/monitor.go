package backend

import (
	"cmp"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Monitor gives a back end Abort, Close and the detection of lost ranks, over one spare connection to each peer.
// The back end moves its data by other means, and asks the monitor whether to go on.
//
// A Monitor serves one group. The groups that are split from it can share its connections, through [Monitor.Split].
type Monitor struct {
	control *control
	id      uint64
	peers   []*member // nil for this rank
	changed func(peer int)

	aborted, closed atomic.Pointer[error]
	aborting        chan struct{} // closed when aborted is set
	closing         sync.Once
	deliveries      sync.WaitGroup // counts the notices that are being handled for this group
}

// member is a peer as one group sees it.
type member struct {
	monitor *Monitor
	rank    int
	conn    *controlConn

	leaving sync.Once
	gone    atomic.Pointer[error]
	silent  atomic.Bool
	left    chan struct{} // closed when gone is set
}

// Start takes over conns, which has one connection for each rank and nil for this one. Call it once, first.
//
// A peer is lost when its connection ends, or, if timeout is positive, when its heartbeats stop for that long.
// changed is called, from any goroutine, when Err(peer) may have changed or when peer rings. It must not block.
func (m *Monitor) Start(conns []net.Conn, timeout time.Duration, changed func(peer int)) {
	c := newControl(conns)
	m.init(c, 0, c.conns, changed)
	c.addLocked(m) // no other goroutine has c yet
	c.start(timeout)
}

// Split starts child, in place of Start, as the monitor of a new group of these ranks of m, in their new order. It sends
// nothing, and takes no connection or goroutine. It fails if m is closed.
//
// The two groups are aborted and closed independently, but a peer that dies or falls silent is lost to both. The
// connections end when the last monitor that shares them is closed.
//
// All ranks of the new group give the same id, which is not 0 and which no other group on these connections has had.
// A rank drops the notices for an id that it does not know, so the group must not be used until all have called Split.
// To ensure that, call it from the factory that is given to [Reconnect].
func (m *Monitor) Split(child *Monitor, id uint64, ranks []int, changed func(peer int)) error {
	conns := make([]*controlConn, len(ranks))
	for i, rank := range ranks {
		if p := m.peers[rank]; p != nil {
			conns[i] = p.conn
		}
	}
	child.init(m.control, id, conns, changed)
	if err := m.addSplit(child); err != nil {
		return err
	}
	for rank, p := range child.others {
		if p.gone.Load() != nil {
			changed(rank)
		}
	}
	return nil
}

func (m *Monitor) addSplit(child *Monitor) error {
	m.control.mu.Lock()
	defer m.control.mu.Unlock()
	if cause := m.closed.Load(); cause != nil {
		return *cause
	}
	if child.id == 0 || m.control.groups[child.id] {
		return fmt.Errorf("backend: the group id %d is taken", child.id)
	}
	m.control.addLocked(child)
	return nil
}

func (m *Monitor) init(c *control, id uint64, conns []*controlConn, changed func(peer int)) {
	m.control, m.id, m.changed = c, id, changed
	m.aborting = make(chan struct{})
	m.peers = make([]*member, len(conns))
	for rank, conn := range conns {
		if conn != nil {
			m.peers[rank] = &member{monitor: m, rank: rank, conn: conn, left: make(chan struct{})}
		}
	}
}

// Err returns why this rank cannot deal with peer, or nil. With its own rank as peer, it says whether the group has
// been aborted or closed.
func (m *Monitor) Err(peer int) error {
	// The abort is read last, so that whoever sees a goodbye also sees an earlier abort.
	var gone *error
	if p := m.peers[peer]; p != nil {
		gone = p.gone.Load()
	}
	closed := m.closed.Load()
	if err := cmp.Or(m.aborted.Load(), closed, gone); err != nil {
		return *err
	}
	return nil
}

// Silent tells whether peer was lost because its heartbeats stopped, so that nothing more will come from it.
// Otherwise, what it sent before it left may still be on its way.
func (m *Monitor) Silent(peer int) bool { return m.peers[peer].silent.Load() }

// Left is closed once Err(peer) is final: when peer is lost, or this rank has closed.
func (m *Monitor) Left(peer int) <-chan struct{} { return m.peers[peer].left }

// Ring has changed called on peer, as to wake it.
func (m *Monitor) Ring(peer int) {
	m.peers[peer].conn.send(notice{kind: noticeRing, group: m.id}.encode())
}

// Abort implements Backend.Abort.
func (m *Monitor) Abort(cause error) {
	first := m.abort(cause)
	if first && m.closed.Load() == nil {
		m.tellAll(noticeAbort, cause)
	}
}

func (m *Monitor) abort(cause error) bool {
	first := m.aborted.CompareAndSwap(nil, &cause)
	if first {
		close(m.aborting)
	}
	m.allChanged()
	return first
}

// Close tells the peers that this rank is leaving the group. It ends the monitor's connections and goroutines, unless
// an open monitor shares them.
func (m *Monitor) Close(cause error) {
	m.closing.Do(func() {
		m.closed.Store(&cause)
		m.allChanged()
		if aborted := m.aborted.Load(); aborted != nil {
			m.tellAll(noticeAbort, *aborted) // or the goodbye could reach a third rank before the abort itself does
		}
		m.tellAll(noticeGoodbye, cause)
		for _, p := range m.others {
			p.leave(cause, false)
		}
		last := m.control.remove(m)
		m.deliveries.Wait()
		if last {
			m.control.close()
		}
	})
}

func (m *Monitor) others(yield func(rank int, p *member) bool) {
	for rank, p := range m.peers {
		if p != nil && !yield(rank, p) {
			return
		}
	}
}

func (m *Monitor) allChanged() {
	for rank := range m.others {
		m.changed(rank)
	}
}

// tellAll writes to the peers in parallel, so that those that are stopped cost one time-out between them.
func (m *Monitor) tellAll(kind noticeKind, cause error) {
	encoded := notice{kind: kind, group: m.id, cause: cause}.encode()
	var senders sync.WaitGroup
	for _, p := range m.others {
		if p.gone.Load() == nil {
			senders.Go(func() { p.conn.send(encoded) })
		}
	}
	senders.Wait()
}

// handle acts on a notice from the peer. Its goodbye is its last word in this group.
func (p *member) handle(n notice) {
	switch {
	case p.gone.Load() != nil:
	case n.kind == noticeRing:
		p.monitor.changed(p.rank)
	case n.kind == noticeAbort:
		p.monitor.abort(n.cause)
	case n.kind == noticeGoodbye:
		p.leave(n.cause, false)
		p.monitor.changed(p.rank)
	}
}

// leave records that the peer is out of the group. The first cause stands.
func (p *member) leave(cause error, silent bool) {
	p.leaving.Do(func() {
		p.silent.Store(silent)
		p.gone.Store(&cause)
		close(p.left)
	})
}
