package backend

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/varflow/varflow/internal/wire"
)

func (m *Monitor) beat(interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-m.stop:
			return
		case <-ticker.C:
			for _, p := range m.others {
				p.send(noticeBeat, nil)
			}
		}
	}
}

// watch reads a peer's notices until it is gone.
func (m *Monitor) watch(rank int, p *watched, interval time.Duration) {
	in := bufio.NewReaderSize(patient{p.conn, interval}, 64)
	var gone error
	for gone == nil {
		kind, cause, err := readNotice(in)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			p.silent.Store(true)
			gone = Lost(rank, fmt.Errorf("no heartbeat for %v", beatsPerTimeout*interval))
		case err != nil:
			gone = Lost(rank, fmt.Errorf("its connection ended: %w", err))
		case kind == noticeRing:
			m.changed(rank)
		case kind == noticeAbort:
			m.abort(cause)
		case kind == noticeGoodbye:
			gone = cause
		}
	}
	p.gone.Store(&gone)
	close(p.left)
	m.changed(rank)
	_ = p.conn.Close()
}

func readNotice(in io.Reader) (kind byte, cause, err error) {
	var head [5]byte
	if _, err := io.ReadFull(in, head[:]); err != nil {
		return 0, nil, err
	}
	kind, size := head[0], binary.LittleEndian.Uint32(head[1:])
	if kind > noticeGoodbye || size > MaxErrorBytes || (kind < noticeAbort && size > 0) {
		return 0, nil, fmt.Errorf("a notice of kind %d and %d bytes: %w", kind, size, wire.ErrMalformed)
	}
	if kind < noticeAbort {
		return kind, nil, nil
	}
	payload := make([]byte, size)
	if _, err := io.ReadFull(in, payload); err != nil {
		return 0, nil, err
	}
	return kind, DecodeError(payload), nil
}

// patient reads from a connection, and gives up after beatsPerTimeout empty intervals.
type patient struct {
	conn     net.Conn
	interval time.Duration
}

func (p patient) Read(b []byte) (n int, err error) {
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
