package tcp

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

func TestMain(m *testing.M) {
	ranktest.OverlapWaits()
	goleak.VerifyTestMain(m)
}

func job(rank int) backend.Job {
	return backend.Job{Rank: rank, Size: 3, Network: backend.Network{ID: "job", Secret: "open sesame"}}
}

// meeting meets in the background, and swaps once.
func meeting(t *testing.T, address string, j backend.Job) *callback.Future {
	result := new(callback.Future)
	callback.Go(result.Done, func() error {
		m, err := Meet(t.Context(), address, j)
		if err != nil {
			return err
		}
		defer m.Close(nil)
		all, err := m.Swap(t.Context(), []byte{byte(j.Rank)})
		if err == nil {
			assert.Equal(t, [][]byte{{0}, {1}, {2}}, all)
		}
		return err
	})
	return result
}

func TestStrangersAreRefusedAndTheJobGoesOn(t *testing.T) {
	address := ranktest.FreeAddress(t)
	host := meeting(t, address, job(0))
	for want, change := range map[string]func(*backend.Job){
		"another secret":      func(j *backend.Job) { j.Secret = "guess" },
		"another job":         func(j *backend.Job) { j.ID = "other" },
		"job of another size": func(j *backend.Job) { j.Size = 4 },
		"not look like a TLS": func(j *backend.Job) { j.TLS = true },
	} {
		j := job(1)
		change(&j)
		require.ErrorContains(t, meeting(t, address, j).Wait(t.Context()), want)
	}

	newer := request{Hello: hello{Greeting: newGreeting()}}
	newer.Hello.Greeting.Version++
	fromTheFuture, err := binary.Append(nil, binary.LittleEndian, &newer)
	require.NoError(t, err)
	for want, opening := range map[verdict][]byte{refusedVersion: fromTheFuture, refusedStranger: bytes.Repeat([]byte{255}, len(fromTheFuture))} {
		conn, err := net.Dial("tcp", address)
		require.NoError(t, err)
		_, err = conn.Write(opening)
		require.NoError(t, err)
		reply, err := io.ReadAll(conn)
		require.NoError(t, errors.Join(err, conn.Close()))
		require.Equal(t, append([]byte{byte(want)}, make([]byte, len(proof{}))...), reply[binary.Size(greeting{}):])
	}
	silent, err := net.Dial("tcp", address)
	require.NoError(t, err)
	defer func() { _ = silent.Close() }()

	twins := make(chan error, 2)
	for range cap(twins) {
		go func() { twins <- meeting(t, address, job(1)).Wait(t.Context()) }()
	}
	require.ErrorContains(t, <-twins, "already has a rank of this number")
	require.NoError(t, errors.Join(meeting(t, address, job(2)).Wait(t.Context()), <-twins, host.Wait(t.Context())))
}

func TestTheRanksTakeTheShortestTimeout(t *testing.T) {
	timeouts := []time.Duration{time.Hour, time.Minute, 2 * time.Minute}
	startup := local.New(len(timeouts))
	g := makeGroup(t, len(timeouts), func(rank int) (backend.Backend, error) {
		j := job(rank)
		j.Swap, j.PeerTimeout = backend.SwapThrough(startup[rank]), timeouts[rank]
		return Open(t.Context(), j)
	})
	for _, e := range g.duplicate(t) {
		require.Equal(t, time.Minute, e.job.PeerTimeout)
	}
}

// tap records what passes a connection.
type tap struct {
	net.Conn
	seen *bytes.Buffer
}

func (c tap) Read(b []byte) (int, error) { return io.TeeReader(c.Conn, c.seen).Read(b) }

func TestTheSecretStaysOffTheWireAndCannotBeReplayed(t *testing.T) {
	c, err := newCredentials(job(0).Network, 3, nil)
	require.NoError(t, err)
	var fromDialer, fromListener bytes.Buffer
	near, far := net.Pipe()
	var admitted callback.Future
	callback.Go(admitted.Done, func() error { return c.admit(tap{far, &fromDialer}, func(connID) bool { return true }) })
	require.NoError(t, errors.Join(c.introduce(tap{near, &fromListener}, connID{Rank: 1}), admitted.Wait(t.Context())))
	require.NotContains(t, fromDialer.String()+fromListener.String(), "sesame")

	require.ErrorIs(t, c.admit(script{&fromDialer, io.Discard}, func(connID) bool { return true }), refusedSecret)
	require.ErrorIs(t, c.introduce(script{&fromListener, io.Discard}, connID{Rank: 1}), refusedSecret)
}

type script struct {
	io.Reader
	io.Writer
}

func TestAManInTheMiddleOfTLSIsRefused(t *testing.T) {
	network := job(0).Network
	network.TLS = true
	c, err := newCredentials(network, 3, nil)
	require.NoError(t, err)
	dialer, left := net.Pipe()
	right, listener := net.Pipe()
	a, b := tls.Server(left, c.tls), tls.Client(right, c.tls)
	var all sync.WaitGroup
	all.Go(func() { _, _ = io.Copy(a, b) })
	all.Go(func() { _, _ = io.Copy(b, a) })
	all.Go(func() {
		assert.ErrorIs(t, c.admit(tls.Server(listener, c.tls), func(connID) bool { return true }), refusedSecret)
	})
	require.ErrorIs(t, c.introduce(tls.Client(dialer, c.tls), connID{}), refusedSecret)
	closeAll([]net.Conn{dialer, listener})
	all.Wait()
}

func TestAFrameOfTheWrongLengthIsRefused(t *testing.T) {
	near, far := net.Pipe()
	defer closeAll([]net.Conn{near, far})
	go func() { _, _ = far.Write(binary.LittleEndian.AppendUint64(nil, 1<<60)) }()
	l := &lane{peer: 1, messages: [][]byte{make([]byte, 4)}}
	l.attach(near)
	l.frame()
	require.ErrorContains(t, l.finish(), "rank 1 sent 1152921504606846976 bytes where 4 were expected")

	_, _, err := readFrame(bytes.NewReader([]byte{frameData, 255, 255, 255, 255}))
	require.ErrorContains(t, err, "4294967295 bytes is refused")
}

func FuzzHandshake(f *testing.F) {
	c, err := newCredentials(job(0).Network, 3, nil)
	require.NoError(f, err)
	opening, err := binary.Append(nil, binary.LittleEndian, request{Hello: hello{newGreeting(), c.job, c.size, connID{}}})
	require.NoError(f, err)
	f.Add(opening)
	f.Fuzz(func(t *testing.T, data []byte) {
		require.Error(t, c.admit(script{bytes.NewReader(data), io.Discard}, func(connID) bool { return true }))
		require.Error(t, c.introduce(script{bytes.NewReader(data), io.Discard}, connID{}))
	})
}

func FuzzFrames(f *testing.F) {
	f.Add(appendFrame(nil, frameWaiting, []byte("absent")), uint8(3))
	f.Add([]byte{2, 0, 0, 0, 0, 0, 0, 0, 'h', 'i', 0, 0, 0, 0, 0, 0, 0, 0}, uint8(5))
	f.Fuzz(func(t *testing.T, data []byte, step uint8) {
		if kind, payload, err := readFrame(bytes.NewReader(data)); err == nil {
			require.True(t, bytes.HasPrefix(data, appendFrame(nil, kind, payload)))
		}

		// The data lane accepts exactly the right lengths, however the stream is cut.
		l := &lane{messages: [][]byte{make([]byte, 2), {}}}
		l.frame()
		var err error
		for in := data; len(in) > 0 && len(l.rest) > 0 && err == nil; {
			n := copy(l.rest[0], in[:min(len(in), 1+int(step))])
			in, err = in[n:], l.moved(n)
		}
		valid := len(data) >= 18 && binary.LittleEndian.Uint64(data) == 2 && binary.LittleEndian.Uint64(data[10:]) == 0
		require.Equal(t, valid, err == nil && len(l.rest) == 0)
	})
}
