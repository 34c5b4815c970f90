//go:build linux || darwin

package tcp

import (
	"errors"
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// tryBytes bounds one call, so that a rank that both sends and receives goes back and forth.
const tryBytes = 1 << 20

func nonBlocking(l *lane) func() (int, error) {
	socket, ok := l.conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil
	}
	through, move := raw.Read, unix.Readv
	if l.sending {
		through, move = raw.Write, unix.Writev
	}

	var n int
	var failure error
	var vectors [8][]byte
	once := func(fd uintptr) bool {
		count := 0
		for room := tryBytes; count < min(len(vectors), len(l.rest)) && room > 0; count++ {
			vectors[count] = l.rest[count][:min(len(l.rest[count]), room)]
			room -= len(vectors[count])
		}
		n, failure = move(int(fd), vectors[:count])
		clear(vectors[:count])
		return true
	}
	return func() (int, error) {
		switch err := through(once); {
		case err != nil:
			return 0, err
		case errors.Is(failure, unix.EAGAIN) || errors.Is(failure, unix.EINTR):
			return 0, nil
		case failure != nil:
			return 0, failure
		case n == 0:
			return 0, io.EOF
		}
		return n, nil
	}
}
