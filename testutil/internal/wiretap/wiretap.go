package wiretap

import (
	"bytes"
	"net"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/internal/base/listening"
)

// Tap relays TCP connections on loopback. The zero value is ready.
type Tap struct {
	pieceBytes atomic.Int64

	mu sync.Mutex
	// relays has the address of each listener's relay.
	relays    map[string]string
	listeners []net.Listener
	conns     []net.Conn
	streams   []*bytes.Buffer
	closed    bool
	running   sync.WaitGroup
}

// loopbackAddress takes ports of five digits, as systems give out. Whatever follows is part of the next field.
var loopbackAddress = regexp.MustCompile(`(127\.0\.0\.1|localhost):[1-6][0-9]{4}`)

// Divert returns start-up data in which the address of each TCP listener is that of a relay to it. The length stays.
func (t *Tap) Divert(data []byte) []byte {
	return loopbackAddress.ReplaceAllFunc(data, func(address []byte) []byte { return []byte(t.relayTo(string(address))) })
}

// relayTo returns the address itself if it cannot be relayed.
func (t *Tap) relayTo(address string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if relay, known := t.relays[address]; known {
		return relay
	}
	if free, err := net.Listen("tcp4", address); err == nil { // So the address is not of a TCP listener.
		_ = listening.Close(free)
		return address
	}
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return address
	}
	t.listeners = append(t.listeners, listener)
	relay := listener.Addr().String() // "localhost" is as long as "127.0.0.1".
	if len(relay) != len(address) {
		return address
	}
	if t.relays == nil {
		t.relays = map[string]string{}
	}
	t.relays[address] = relay
	t.running.Go(func() { t.accept(listener, address) })
	return relay
}

func (t *Tap) accept(listener net.Listener, target string) {
	for {
		dialer, err := listener.Accept()
		if err != nil {
			return
		}
		listening, err := net.Dial("tcp4", target)
		if err != nil {
			_ = dialer.Close()
			continue
		}
		t.mu.Lock()
		t.conns = append(t.conns, dialer, listening)
		t.mu.Unlock()
		t.running.Go(func() { t.forward(listening, dialer) })
		t.running.Go(func() { t.forward(dialer, listening) })
	}
}

// forward copies one direction of a connection, and passes its end on.
func (t *Tap) forward(dst, src net.Conn) {
	stream := new(bytes.Buffer)
	t.mu.Lock()
	t.streams = append(t.streams, stream)
	closed := t.closed
	t.mu.Unlock()
	if closed {
		_ = src.Close()
	}
	buffer := make([]byte, 32<<10)
	for {
		n, err := src.Read(buffer)
		t.mu.Lock()
		stream.Write(buffer[:n])
		t.mu.Unlock()
		if t.write(dst, buffer[:n]) != nil || err != nil {
			_ = dst.(*net.TCPConn).CloseWrite()
			return
		}
	}
}

// Fragment has the relays pass data on in pieces of this size from now on, with a pause after each.
func (t *Tap) Fragment(pieceBytes int) { t.pieceBytes.Store(int64(pieceBytes)) }

// write cuts up only the start of data, where the headers are, since every piece takes a pause.
func (t *Tap) write(dst net.Conn, data []byte) error {
	const mostPieces, pause = 12, 100 * time.Microsecond
	size := int(t.pieceBytes.Load())
	for i := 0; size > 0 && i < mostPieces && len(data) > size; i++ {
		if _, err := dst.Write(data[:size]); err != nil {
			return err
		}
		data = data[size:]
		time.Sleep(pause)
	}
	_, err := dst.Write(data)
	return err
}

// Streams returns what has passed so far, for each direction of each connection.
func (t *Tap) Streams() (streams [][]byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, stream := range t.streams {
		streams = append(streams, slices.Clone(stream.Bytes()))
	}
	return streams
}

// Close ends the relays and their connections.
func (t *Tap) Close() {
	t.mu.Lock()
	t.closed = true
	for _, listener := range t.listeners {
		_ = listener.Close()
	}
	t.closeConnsLocked()
	t.mu.Unlock()
	t.running.Wait()

	t.mu.Lock()
	defer t.mu.Unlock()
	t.closeConnsLocked() // One may have been accepted meanwhile.
}

func (t *Tap) closeConnsLocked() {
	for _, conn := range t.conns {
		_ = conn.Close()
	}
}
