package backend

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/varflow/varflow/internal/base/sentinel"
)

// beatsPerTimeout heartbeats must be missed in a row. Counting them, and not the time, keeps a rank that was itself
// stopped from blaming its peers.
const beatsPerTimeout = 10

func (c *control) beat(interval time.Duration) {
	heartbeat := notice{kind: noticeBeat}.encode()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-c.stop:
			return
		case <-ticker.C:
			for conn := range c.all {
				conn.send(heartbeat)
			}
		}
	}
}

// watch reads a peer's notices until it is gone.
func (c *control) watch(conn *controlConn, interval time.Duration) {
	defer func() { _ = conn.conn.Close() }()
	in := bufio.NewReaderSize(patientReader{conn.conn, interval}, 64)
	for {
		n, err := readNotice(in)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			c.lose(conn, fmt.Errorf("no heartbeat for %v", beatsPerTimeout*interval), true)
			return
		case err != nil:
			c.lose(conn, fmt.Errorf("%w: %w", sentinel.ErrHungUp, err), false)
			return
		case n.kind == noticeHangUp:
			c.lose(conn, errors.New("it closed its last group"), false)
			return
		case n.kind != noticeBeat:
			c.deliver(conn, n)
		}
	}
}

// deliver hands a notice to its group. The back end's callback runs without the lock, and Close waits for it.
func (c *control) deliver(conn *controlConn, n notice) {
	c.mu.Lock()
	p := conn.members[n.group]
	if p == nil {
		c.mu.Unlock()
		return
	}
	p.monitor.deliveries.Add(1)
	c.mu.Unlock()

	p.handle(n)
	p.monitor.deliveries.Done()
}

// lose takes the peer of a connection that has ended out of every group.
func (c *control) lose(conn *controlConn, failure error, silent bool) {
	var members []*member
	c.mu.Lock()
	conn.failure, conn.silent = failure, silent
	for _, p := range conn.members {
		p.leave(Lost(p.rank, failure), silent)
		p.monitor.deliveries.Add(1)
		members = append(members, p)
	}
	c.mu.Unlock()

	for _, p := range members {
		p.monitor.changed(p.rank)
		p.monitor.deliveries.Done()
	}
}

// patientReader reads from a connection, and gives up after beatsPerTimeout empty intervals.
type patientReader struct {
	conn     net.Conn
	interval time.Duration
}

func (p patientReader) Read(b []byte) (n int, err error) {
	if p.interval <= 0 {
		return p.conn.Read(b)
	}
	for range beatsPerTimeout {
		_ = p.conn.SetReadDeadline(time.Now().Add(p.interval))
		if n, err = p.conn.Read(b); n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return n, err
}
