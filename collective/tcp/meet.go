package tcp

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/recording"
)

// Meeting is the ranks of a job, connected to rank 0 while they start.
type Meeting struct {
	rank  int
	conns []net.Conn // by rank: on rank 0 all the others, and elsewhere only rank 0
	host  string
}

// rosterDelay gathers the arrivals of which rank 0 tells those who are waiting.
const rosterDelay = 50 * time.Millisecond

// Meet has rank 0 listen at address, a host and a port, and the others connect to it. They may start in any order.
// It returns when all have come. If ctx ends first, the error lists the absent ranks. It ignores job.Swap.
func Meet(ctx context.Context, address string, job backend.Job) (*Meeting, error) {
	if err := recording.Forbid(ctx, "tcp.Meet"); err != nil {
		return nil, err
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("the meeting point: %w", err)
	}
	if job.Rank < 0 || job.Rank >= job.Size {
		return nil, fmt.Errorf("rank %d of %d", job.Rank, job.Size)
	}
	if err := needSecret(job.Network, host); err != nil {
		return nil, err
	}
	c, err := newCredentials(job.Network, job.Size, nil)
	if err != nil {
		return nil, err
	}
	if host == "" || host == "localhost" {
		host = "127.0.0.1"
	}
	m := &Meeting{rank: job.Rank, conns: make([]net.Conn, job.Size)}
	if job.Rank == 0 {
		err = m.gather(ctx, c, host, port)
	} else {
		err = m.join(ctx, c, net.JoinHostPort(host, port))
	}
	if err != nil {
		return nil, m.fail(err)
	}
	return m, nil
}

func (m *Meeting) gather(ctx context.Context, c *credentials, host, port string) error {
	if net.ParseIP(host) == nil {
		host = "" // all interfaces: a host's own name often resolves late, or to loopback
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, port))
	if err != nil {
		return err
	}
	var ids []connID
	for rank := 1; rank < len(m.conns); rank++ {
		ids = append(ids, connID{Rank: uint32(rank)})
	}
	expected := expect(ids)
	defer expected.discard()
	acceptor := startAcceptor(listener, c, len(m.conns), expected.claim)
	defer acceptor.close()

	var roster <-chan time.Time
	for missing := len(ids); missing > 0; {
		select {
		case a := <-expected.accepted:
			m.conns[a.id.Rank] = a.conn
			missing--
			if isLoopback(m.host) {
				m.host = localHost(a.conn)
			}
			if roster == nil {
				roster = time.After(rosterDelay)
			}
		case <-roster:
			roster = nil
			m.tell(appendFrame(nil, frameWaiting, []byte(absent(m.conns, 1))))
		case <-ctx.Done():
			return fmt.Errorf("%w; %s", context.Cause(ctx), absent(m.conns, 1))
		}
	}
	m.tell(appendFrame(nil, frameData, []byte(m.host)))
	return nil
}

func (m *Meeting) join(ctx context.Context, c *credentials, address string) (err error) {
	if m.conns[0], err = c.dial(ctx, address, connID{Rank: uint32(m.rank)}); err != nil {
		if ctx.Err() != nil {
			err = fmt.Errorf("%w; absent ranks: 0, and maybe others", err)
		}
		return err
	}
	first, err := m.read(ctx, 0)
	if m.host = localHost(m.conns[0]); isLoopback(m.host) {
		m.host = string(first) // this rank shares the host of rank 0, which knows how the others reach it
	}
	return err
}

func localHost(conn net.Conn) string {
	host, _, _ := net.SplitHostPort(conn.LocalAddr().String())
	return host
}

// Host returns the address through which this rank has reached the others, for Network.Host.
func (m *Meeting) Host() string { return m.host }

// Swap is a Job.Swap.
func (m *Meeting) Swap(ctx context.Context, mine []byte) (all [][]byte, err error) {
	if err := recording.Forbid(ctx, "Meeting.Swap"); err != nil {
		return nil, err
	}
	if len(mine) > backend.MaxSwapBytes {
		return nil, m.fail(fmt.Errorf("rank %d has %d bytes of start-up data: the limit is %d", m.rank, len(mine), backend.MaxSwapBytes))
	}
	if m.rank != 0 {
		m.tell(appendFrame(nil, frameData, mine))
	}
	var frames []byte
	for rank := range m.conns {
		data := slices.Clone(mine)
		if m.rank != 0 {
			data, err = m.read(ctx, 0)
		} else if rank != 0 {
			data, err = m.read(ctx, rank)
		}
		if err != nil {
			return nil, m.fail(err)
		}
		all, frames = append(all, data), appendFrame(frames, frameData, data)
	}
	if m.rank == 0 {
		m.tell(frames)
	}
	return all, nil
}

// read returns the next data from a rank.
func (m *Meeting) read(ctx context.Context, rank int) ([]byte, error) {
	conn := m.conns[rank]
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(expired) })()
	waiting := fmt.Sprintf("waiting for rank %d", rank)
	for {
		switch kind, payload, err := readFrame(conn); {
		case err != nil && ctx.Err() != nil:
			return nil, fmt.Errorf("%w; %s", context.Cause(ctx), waiting)
		case err != nil:
			return nil, backend.Lost(rank, fmt.Errorf("it left during start-up: %w", err))
		case kind == frameError:
			return nil, backend.DecodeError(payload)
		case kind == frameWaiting:
			waiting = string(payload)
		default:
			return payload, nil
		}
	}
}

// tell writes to every connection. One that is broken is noticed when it is read.
func (m *Meeting) tell(frames []byte) {
	for _, conn := range m.conns {
		if conn != nil {
			_ = conn.SetWriteDeadline(time.Now().Add(handshakeTimeout))
			_, _ = conn.Write(frames)
		}
	}
}

func (m *Meeting) fail(err error) error {
	m.Close(err)
	return err
}

// Close ends this rank's part in the meeting. A cause that is not nil fails the other ranks' calls.
func (m *Meeting) Close(cause error) {
	if cause != nil {
		m.tell(appendFrame(nil, frameError, backend.EncodeError(cause)))
	}
	closeAll(m.conns)
}
