package tcp

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective/backend"
)

var errBye = errors.New("bye")

// Each rank in turn takes part in the first of a split's two exchanges, and then leaves or aborts.
func TestASplitEndsWhenARankLeavesMidway(t *testing.T) {
	const size = 3
	for quitter := range size {
		for want, quit := range map[error]func(*end, error){
			backend.ErrAborted:  (*end).Abort,
			backend.ErrRankLost: func(e *end, cause error) { _ = e.Close(cause) },
		} {
			g := openGroup(t, size, plainNetwork)
			errs := make([]error, size)
			require.NoError(t, onEachRank(size, func(rank int) error {
				if rank != quitter {
					_, errs[rank] = g[rank].Split(t.Context(), g.ranks())
					return nil
				}
				var sends, recvs []backend.Message
				for peer := range g[rank].others {
					sends = append(sends, backend.Message{Peer: peer, Data: make([]byte, 8)})
					recvs = append(recvs, backend.Message{Peer: peer, Data: make([]byte, 8)})
				}
				defer quit(g[rank], &backend.RankError{Rank: rank, Err: want})
				return g[rank].Exchange(t.Context(), sends, recvs)
			}))
			for rank := range g[quitter].others {
				require.ErrorIs(t, errs[rank], want)
			}
		}
	}
}

// All lanes are unconnected, and the messages are too large for any rank to finish its sends before it receives.
func TestAllRanksSendFirstAtOnce(t *testing.T) {
	const size, length = 3, 1 << 20
	for _, network := range []backend.Network{plainNetwork, tlsNetwork} {
		parent := openGroup(t, size, network)
		for range 10 {
			g := parent.duplicate(t)
			require.NoError(t, onEachRank(size, func(rank int) error {
				var sends, recvs []backend.Message
				for peer := range g[rank].others {
					sends = append(sends, backend.Message{Peer: peer, Data: bytes.Repeat([]byte{byte(rank + 1)}, length)})
					recvs = append(recvs, backend.Message{Peer: peer, Data: make([]byte, length)})
				}
				err := g[rank].Exchange(t.Context(), sends, recvs)
				for _, m := range recvs {
					if bytes.Count(m.Data, []byte{byte(m.Peer + 1)}) != length {
						err = errors.Join(err, errors.New("wrong data"))
					}
				}
				return err
			}))
			g.close()
		}
	}
}

func TestAFirstSendArrivesAfterItsSenderHasClosed(t *testing.T) {
	for _, network := range []backend.Network{plainNetwork, tlsNetwork} {
		parent := openGroup(t, 2, network)
		for round := range 100 {
			from, to := round%2, 1-round%2
			g := parent.duplicate(t)
			require.NoError(t, g[from].Exchange(t.Context(), message(to, []byte("last")), nil))
			require.NoError(t, g[from].Close(errBye))

			got := make([]byte, 4)
			require.NoError(t, g[to].Exchange(t.Context(), nil, message(from, got)))
			require.Equal(t, "last", string(got))
			require.EqualError(t, g[to].Exchange(t.Context(), nil, message(from, got)), "bye")
			g.close()
		}
	}
}

func TestAFirstSendToARankThatClosesDoesNotAbort(t *testing.T) {
	parent := openGroup(t, 2, plainNetwork)
	for round := range 100 {
		from, to := round%2, 1-round%2
		g := parent.duplicate(t)
		sent := startExchange(t, g[from], message(to, []byte("late")), nil)
		require.NoError(t, g[to].Close(errBye))
		if err := sent.Wait(t.Context()); err != nil {
			require.EqualError(t, err, "bye")
		}
		g.close()
	}
}

// holdHandshake makes a first send between two ranks wait, as if its handshake never ended.
func holdHandshake(t *testing.T, g group, lower, higher int) {
	link := &g[higher].peers[lower].link
	require.True(t, link.beginHandshake(nil))
	go func() {
		<-g[higher].monitor.Left(lower)
		link.endHandshake(nil)
	}()
}

func TestAWaitForAConnectionEnds(t *testing.T) {
	for name, act := range map[string]func(waiter, peer *end, cancel func(error)){
		"context":      func(_, _ *end, cancel func(error)) { cancel(errBye) },
		"own abort":    func(waiter, _ *end, _ func(error)) { waiter.Abort(errBye) },
		"peer's abort": func(_, peer *end, _ func(error)) { peer.Abort(errBye) },
		"own close":    func(waiter, _ *end, _ func(error)) { _ = waiter.Close(errBye) },
		"peer's close": func(_, peer *end, _ func(error)) { _ = peer.Close(errBye) },
	} {
		t.Run(name, func(t *testing.T) {
			parent := openGroup(t, 3, plainNetwork)
			for _, pair := range [][2]int{{0, 1}, {1, 0}} {
				waiter, peer := pair[0], pair[1]
				g := parent.duplicate(t)
				holdHandshake(t, g, 0, 1)
				ctx, cancel := context.WithCancelCause(t.Context())
				sends := append(message(peer, nil), message(2, nil)...)
				var result callback.Future
				callback.Go(result.Done, func() error { return g[waiter].Exchange(ctx, sends, message(peer, nil)) })

				// The message to the third rank shows that the call is under way, and that its lanes do not wait in turn.
				require.NoError(t, g[2].Exchange(t.Context(), nil, message(waiter, nil)))
				act(g[waiter], g[peer], cancel)
				require.EqualError(t, result.Wait(t.Context()), "bye")
				cancel(nil)
			}
			parent.requireDelivery(t, 0, 1)
		})
	}
}

// openWithPipe returns rank 0 of a split of two. The test plays rank 1, at the other end of the control connection.
func openWithPipe(t *testing.T, timeout time.Duration) (*end, net.Conn) {
	near, far := net.Pipe()
	go func() { _, _ = io.Copy(io.Discard, far) }()
	e := newEnd(nil, 1, backend.Job{Size: 2}, make([][]string, 2))
	e.monitor.Start([]net.Conn{nil, near}, timeout, e.changed)
	t.Cleanup(func() { e.monitor.Close(io.EOF) })
	return e, far
}

func TestALossEndsAWaitForAConnection(t *testing.T) {
	e, _ := openWithPipe(t, 20*time.Millisecond)
	require.EqualError(t, e.Exchange(t.Context(), message(1, nil), message(1, nil)), "rank 1: rank lost: no heartbeat for 20ms")

	e, control := openWithPipe(t, time.Hour)
	result := startExchange(t, e, message(1, nil), message(1, nil))
	require.NoError(t, control.Close())
	require.ErrorContains(t, result.Wait(t.Context()), "rank 1: rank lost: its connection ended")
}

func TestASplitOutlivesItsParent(t *testing.T) {
	parent := openGroup(t, 3, plainNetwork)
	first, second := parent.duplicate(t), parent.duplicate(t)
	parent[1].Abort(backend.ErrAborted)
	parent.close()
	first.requireDelivery(t, 0, 1)
	first.requireDelivery(t, 2, 1)

	grandchild := first.duplicate(t)
	first[0].Abort(backend.ErrAborted)
	first.close()
	second.requireDelivery(t, 1, 2)
	second.close()
	grandchild.requireDelivery(t, 0, 2)
}

func TestADialThatGetsNoAnswerAbortsTheGroup(t *testing.T) {
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = mute.Close() }()
	parent := openGroup(t, 2, plainNetwork)
	g := parent.duplicate(t)
	g[1].peers[0].addresses = []string{mute.Addr().String()}
	g[1].job.PeerTimeout = 20 * time.Millisecond

	received := startExchange(t, g[0], nil, message(1, nil))
	for _, err := range []error{g[1].Exchange(t.Context(), message(0, nil), nil), received.Wait(t.Context())} {
		require.ErrorIs(t, err, backend.ErrAborted)
		require.NotErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "rank 1: group aborted: cannot connect to rank 0: no connection to "+mute.Addr().String())
	}
	parent.requireDelivery(t, 1, 0)
}

// A connection that is made just as its listener closes may be open at the dialer's end only, and is then never greeted.
func TestADialThatIsNotGreetedEndsWhenItsPeerLeaves(t *testing.T) {
	for _, addresses := range []int{1, 2} {
		silent, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer func() { _ = silent.Close() }()
		g := openGroup(t, 2, plainNetwork).duplicate(t)
		g[1].peers[0].addresses = slices.Repeat([]string{silent.Addr().String()}, addresses)
		sent := startExchange(t, g[1], message(0, []byte{1}), nil)
		conn, err := silent.Accept()
		require.NoError(t, err)
		defer func() { _ = conn.Close() }()

		require.NoError(t, g[0].Close(backend.Lost(0, io.EOF)))
		require.ErrorIs(t, sent.Wait(t.Context()), backend.ErrRankLost)
	}
}

func TestALateConnectionIsChecked(t *testing.T) {
	g := openGroup(t, 2, tlsNetwork).duplicate(t)
	address, id, good := g[1].peers[0].addresses[0], g[1].id, *g[1].family.credentials
	wrongSecret, wrongJob := good, good
	wrongSecret.secret = []byte("guess")
	wrongJob.job[0]++
	for _, c := range []struct {
		credentials credentials
		id          connID
		want        verdict
	}{
		{wrongSecret, connID{id, 1, dataChannel, 0}, refusedSecret},
		{wrongJob, connID{id, 1, dataChannel, 0}, refusedJob},
		{good, connID{id + 1, 1, dataChannel, 0}, refusedDuplicate},
		{good, connID{id, 0, dataChannel, 0}, refusedDuplicate},
		{good, connID{id, 2, dataChannel, 0}, refusedDuplicate},
		{good, connID{id, 1, controlChannel, 0}, refusedDuplicate},
		{good, connID{id, 1, dataChannel, 1}, refusedDuplicate},
		{good, connID{firstGroupID, 1, dataChannel, 0}, refusedDuplicate},
	} {
		err := c.credentials.probe(t.Context(), address, c.id)
		require.ErrorIs(t, err, c.want)
	}

	g.requireDelivery(t, 0, 1)
	require.NotEqual(t, net.Conn(g[0].peers[1].link.socket), g[0].peers[1].link.connection(), "TLS lies on the socket")
	err := good.probe(t.Context(), address, connID{id, 1, dataChannel, 0})
	require.ErrorIs(t, err, refusedDuplicate)
}

func TestSilentStrangersGiveWayToARank(t *testing.T) {
	g := openGroup(t, 2, plainNetwork).duplicate(t)
	var strangers []net.Conn
	defer func() { closeAll(strangers) }()
	for range g[0].family.acceptor.maxPending {
		conn, err := net.Dial("tcp", g[1].peers[0].addresses[0])
		require.NoError(t, err)
		strangers = append(strangers, conn)
	}
	g.requireDelivery(t, 1, 0)

	require.NoError(t, strangers[0].SetReadDeadline(time.Now().Add(handshakeTimeout/2)))
	_, err := io.ReadAll(strangers[0])
	require.NoError(t, err, "the oldest is hung up on before its time")
}
