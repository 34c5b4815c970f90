package tcp

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/varflow/varflow/collective/backend"
)

const lengthBytes = 8

// lane is one direction of a link, and its share of the Exchange that is using it.
type lane struct {
	peer    int
	link    *link
	sending bool

	// conn is the link's connection, once a call has found it there. The lane's own copy needs no lock.
	conn net.Conn
	// try moves what it can without blocking. It is nil without conn, under TLS, and where the system has no such call.
	try func() (int, error)
	// interrupted ends the wait of a call that began without a connection. It is nil in other calls.
	interrupted chan struct{}

	messages [][]byte
	lengths  []byte   // as they travel
	buffers  [][]byte // each message after its length
	rest     [][]byte // the part of buffers that has yet to move
	checked  int      // lengths that have been received and compared
}

func (l *lane) attach(conn net.Conn) {
	l.conn = conn
	l.try = nonBlocking(l)
}

// errNoConnection ends the wait for a connection. The monitor or the context has the reason.
var errNoConnection = errors.New("no connection was made")

// awaitConnection blocks until the link is connected, or never will be, or the lane is interrupted.
func (l *lane) awaitConnection() error {
	select {
	case <-l.link.settled:
	case <-l.interrupted:
	}
	// The connection is read first. If it is there and the lane is not yet interrupted, interrupt will find it too.
	conn := l.link.connection()
	select {
	case <-l.interrupted:
		return errNoConnection
	default:
	}
	if conn == nil {
		return errNoConnection
	}
	l.attach(conn)
	return nil
}

// frame lays the lane's messages out.
func (l *lane) frame() {
	l.lengths = slices.Grow(l.lengths[:0], lengthBytes*len(l.messages))
	for i, data := range l.messages {
		l.lengths = binary.LittleEndian.AppendUint64(l.lengths, uint64(len(data)))
		l.buffers = append(l.buffers, l.lengths[lengthBytes*i:], data)
	}
	l.rest, l.checked = l.buffers, 0
}

func (l *lane) reset() {
	clear(l.messages)
	clear(l.buffers)
	l.messages, l.buffers, l.rest = l.messages[:0], l.buffers[:0], nil
	l.interrupted = nil
}

// errLength is a frame that is not the one expected, which is the ranks' fault and not the network's.
var errLength = fmt.Errorf("%w: the ranks are out of step", backend.ErrMismatch)

// moved notes that n bytes have been sent or received.
func (l *lane) moved(n int) error {
	for len(l.rest) > 0 && n >= len(l.rest[0]) {
		n, l.rest = n-len(l.rest[0]), l.rest[1:]
	}
	if n > 0 {
		l.rest[0] = l.rest[0][n:]
	}
	for ; !l.sending && 2*l.checked < len(l.buffers)-len(l.rest); l.checked++ {
		if got, want := binary.LittleEndian.Uint64(l.lengths[lengthBytes*l.checked:]), len(l.messages[l.checked]); got != uint64(want) {
			return fmt.Errorf("%w: rank %d sent %d bytes where %d were expected", errLength, l.peer, got, want)
		}
	}
	return nil
}

// finish blocks until all has moved.
func (l *lane) finish() error {
	if l.conn == nil {
		if err := l.awaitConnection(); err != nil {
			return err
		}
	}
	if l.sending {
		_, err := (*net.Buffers)(&l.rest).WriteTo(l.conn)
		return err
	}
	for len(l.rest) > 0 {
		n, err := io.ReadFull(l.conn, l.rest[0])
		if err = cmp.Or(err, l.moved(n)); err != nil {
			return err
		}
	}
	return nil
}

// interrupt makes finish return, and the lane unusable. It is called at most once in a call, from any goroutine.
func (l *lane) interrupt() {
	if l.interrupted != nil {
		close(l.interrupted)
	}
	switch conn := l.link.connection(); {
	case conn == nil:
	case l.sending:
		_ = conn.SetWriteDeadline(expired)
	default:
		_ = conn.SetReadDeadline(expired)
	}
}
