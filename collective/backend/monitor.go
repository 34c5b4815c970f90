package backend

import (
	"cmp"
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Monitor gives a back end Abort, Close and the detection of lost ranks, over one spare connection to each peer.
// The back end moves its data by other means, and asks the monitor whether to go on.
type Monitor struct {
	peers   []*watched // nil for this rank
	changed func(peer int)

	aborted, closed atomic.Pointer[error]
	aborting, stop  chan struct{} // closed when those are set
	loops           sync.WaitGroup
}

type watched struct {
	conn    net.Conn
	writing sync.Mutex
	gone    atomic.Pointer[error]
	silent  atomic.Bool
	left    chan struct{}
}

// The kinds of notice. Each is a kind, a length of four bytes, and an encoded error or nothing.
const (
	noticeBeat = iota
	noticeRing
	noticeAbort
	noticeGoodbye
)

const (
	// beatsPerTimeout heartbeats must be missed in a row. Counting them, and not the time, keeps a rank that was itself
	// stopped from blaming its peers.
	beatsPerTimeout = 10
	// noticeTimeout bounds how long Abort and Close wait for a peer that is stopped.
	noticeTimeout = time.Second
)

// Start takes over conns, which has one connection for each rank and nil for this one. Call it once, first.
//
// A peer is lost when its connection ends, or, if timeout is positive, when its heartbeats stop for that long.
// changed is called, from any goroutine, when Err(peer) may have changed or when peer rings. It must not block.
func (m *Monitor) Start(conns []net.Conn, timeout time.Duration, changed func(peer int)) {
	m.peers, m.changed = make([]*watched, len(conns)), changed
	m.aborting, m.stop = make(chan struct{}), make(chan struct{})
	for rank, conn := range conns {
		if conn != nil {
			m.peers[rank] = &watched{conn: conn, left: make(chan struct{})}
		}
	}
	interval := timeout / beatsPerTimeout
	for rank, p := range m.others {
		m.loops.Go(func() { m.watch(rank, p, interval) })
	}
	if interval > 0 {
		m.loops.Go(func() { m.beat(interval) })
	}
}

// Err returns why this rank cannot deal with peer, or nil. With its own rank as peer, it says whether the group has
// been aborted or closed.
func (m *Monitor) Err(peer int) error {
	err := cmp.Or(m.aborted.Load(), m.closed.Load())
	if p := m.peers[peer]; err == nil && p != nil {
		err = p.gone.Load()
	}
	if err == nil {
		return nil
	}
	return *err
}

// Silent tells whether peer was lost because its heartbeats stopped, so that nothing more will come from it.
// Otherwise, what it sent before it left may still be on its way.
func (m *Monitor) Silent(peer int) bool { return m.peers[peer].silent.Load() }

// Left is closed once Err(peer) is final: when peer is lost, or this rank has closed.
func (m *Monitor) Left(peer int) <-chan struct{} { return m.peers[peer].left }

// Ring has changed called on peer, as to wake it.
func (m *Monitor) Ring(peer int) { m.peers[peer].send(noticeRing, nil) }

// Abort implements Backend.Abort.
func (m *Monitor) Abort(cause error) {
	if m.abort(cause) {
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

// Close tells the peers that this rank is leaving, and ends the monitor's connections and goroutines.
func (m *Monitor) Close(cause error) {
	if m.closed.CompareAndSwap(nil, &cause) {
		close(m.stop)
		m.allChanged()
		if aborted := m.aborted.Load(); aborted != nil {
			m.tellAll(noticeAbort, *aborted) // or the goodbye could reach a third rank before the abort itself does
		}
		m.tellAll(noticeGoodbye, cause)
		// A peer hangs up when it has read the goodbye. To hang up first could discard it on the way.
		impatient := time.AfterFunc(noticeTimeout, func() {
			for _, p := range m.others {
				_ = p.conn.Close()
			}
		})
		defer impatient.Stop()
	}
	m.loops.Wait()
}

func (m *Monitor) others(yield func(rank int, p *watched) bool) {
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

func (m *Monitor) tellAll(kind byte, cause error) {
	encoded := EncodeError(cause)
	var senders sync.WaitGroup
	for _, p := range m.others {
		senders.Go(func() { p.send(kind, encoded) })
	}
	senders.Wait()
}

// send leaves a broken connection to be noticed by its reader.
func (p *watched) send(kind byte, payload []byte) {
	p.writing.Lock()
	defer p.writing.Unlock()
	_ = p.conn.SetWriteDeadline(time.Now().Add(noticeTimeout))
	_, _ = p.conn.Write(append(binary.LittleEndian.AppendUint32([]byte{kind}, uint32(len(payload))), payload...))
}
