package tcp

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/varflow/varflow/collective/backend"
)

const lengthBytes = 8

// lane is one direction of a data connection, and its share of the Exchange that is using it.
type lane struct {
	peer    int
	conn    net.Conn
	sending bool
	// try moves what it can without blocking. It is nil under TLS, and where the system has no such call.
	try func() (int, error)

	messages [][]byte
	lengths  []byte   // as they travel
	buffers  [][]byte // each message after its length
	rest     [][]byte // the part of buffers that has yet to move
	checked  int      // lengths that have been received and compared
}

func (l *lane) init(peer int, conn net.Conn, sending bool) {
	l.peer, l.conn, l.sending = peer, conn, sending
	l.try = nonBlocking(l)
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

// interrupt makes finish return, and the lane unusable.
func (l *lane) interrupt() {
	if l.sending {
		_ = l.conn.SetWriteDeadline(expired)
	} else {
		_ = l.conn.SetReadDeadline(expired)
	}
}
