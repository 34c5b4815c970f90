package plugin

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/varflow/varflow/collective/backend"
)

func init() { backend.Register("unix", backend.Driver{Open: Open}) }

// end is one rank. It has two connections to each peer: one for data, and one for the monitor.
type end struct {
	job     backend.Job
	data    []net.Conn
	monitor backend.Monitor
}

// Open has every rank listen in a private folder, and dial the ranks below it.
func Open(ctx context.Context, job backend.Job) (backend.Backend, error) {
	dir, err := os.MkdirTemp("", "unix")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	paths, err := job.Swap(ctx, []byte(listener.Addr().String()))
	if err != nil {
		return nil, err
	}

	conns := make([]net.Conn, 2*job.Size) // the data connections by rank, and then the monitor's
	if err := connect(ctx, listener, paths, job.Rank, conns); err != nil {
		closeAll(conns)
		return nil, err
	}
	e := &end{job: job, data: conns[:job.Size]}
	e.monitor.Start(conns[job.Size:], 0, e.changed)
	return e, nil
}

// connect fills conns. A dialer first sends its place in the listener's list.
func connect(ctx context.Context, listener net.Listener, paths [][]byte, rank int, conns []net.Conn) (err error) {
	size := len(paths)
	for i := range conns {
		if peer := i % size; peer < rank {
			if conns[i], err = new(net.Dialer).DialContext(ctx, "unix", string(paths[peer])); err != nil {
				return err
			}
			if err := binary.Write(conns[i], binary.LittleEndian, uint32(i-peer+rank)); err != nil {
				return err
			}
		}
	}
	for range 2 * (size - 1 - rank) {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		var place uint32
		if err := binary.Read(conn, binary.LittleEndian, &place); err != nil || int(place) >= len(conns) {
			return errors.Join(fmt.Errorf("a peer gave the place %d", place), err, conn.Close())
		}
		conns[place] = conn
	}
	return nil
}

func closeAll(conns []net.Conn) {
	for _, conn := range conns {
		if conn != nil {
			_ = conn.Close()
		}
	}
}

func (e *end) Rank() int { return e.job.Rank }

func (e *end) Size() int { return e.job.Size }

func (e *end) Split(ctx context.Context, ranks []int) (backend.Backend, error) {
	return backend.Reconnect(ctx, e, ranks, e.job, e.monitor.Watch(ranks, Open))
}

func (e *end) Abort(cause error) { e.monitor.Abort(cause) }

func (e *end) Close(cause error) error {
	e.monitor.Close(cause)
	closeAll(e.data)
	return nil
}

// past is a deadline that interrupts a connection's blocked calls.
var past = time.Unix(1, 0)

// changed interrupts everything after an abort or this rank's own Close. A peer that has left needs nothing: what it
// sent can still be read, and then its connection ends.
func (e *end) changed(peer int) {
	if e.monitor.Err(e.job.Rank) != nil {
		_ = e.data[peer].SetDeadline(past)
	}
}

// lane is one direction to one peer.
type lane struct {
	peer    int
	sending bool
}

// Exchange gives each lane a goroutine, so that all make progress together, and returns only when all have stopped.
func (e *end) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	failure := e.monitor.Err(e.job.Rank)
	if failure != nil {
		return failure
	}
	lanes := map[lane][][]byte{}
	for i, messages := range [][]backend.Message{sends, recvs} {
		for _, m := range messages {
			lanes[lane{m.Peer, i == 0}] = append(lanes[lane{m.Peer, i == 0}], m.Data)
		}
	}
	results := make(chan error, len(lanes))
	for l, buffers := range lanes {
		go func() { results <- e.move(ctx, l, buffers) }()
	}
	for open, done := len(lanes), ctx.Done(); open > 0; {
		select {
		case err := <-results:
			open, failure = open-1, cmp.Or(failure, err)
		case <-done:
			done, failure = nil, cmp.Or(failure, context.Cause(ctx))
		}
		if failure != nil {
			e.interrupt(lanes)
		}
	}
	return failure
}

// move needs no framing, since both ends know each message's length.
func (e *end) move(ctx context.Context, l lane, buffers [][]byte) (err error) {
	for i := 0; i < len(buffers) && err == nil; i++ {
		switch {
		case len(buffers[i]) == 0:
			// The peer does not wait for an empty message, and so may have left. Even a write of no bytes would then fail.
		case l.sending:
			_, err = e.data[l.peer].Write(buffers[i])
		default:
			_, err = io.ReadFull(e.data[l.peer], buffers[i])
		}
	}
	if err == nil {
		return nil
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		select { // the peer has gone, and the monitor is about to hear why
		case <-e.monitor.Left(l.peer):
		case <-ctx.Done():
		}
	}
	return cmp.Or(e.monitor.Err(l.peer), err)
}

func (e *end) interrupt(lanes map[lane][][]byte) {
	for l := range lanes {
		if l.sending {
			_ = e.data[l.peer].SetWriteDeadline(past)
		} else {
			_ = e.data[l.peer].SetReadDeadline(past)
		}
	}
}
