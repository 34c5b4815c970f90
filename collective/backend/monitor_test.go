package backend

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMonitorTellsSlowFromDead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		toLive, live := net.Pipe()
		toDead, dead := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, dead) }()
		var m, peer Monitor
		m.Start([]net.Conn{nil, toLive, toDead}, 30*time.Second, func(int) {})
		peer.Start([]net.Conn{live, nil}, 30*time.Second, func(int) {})

		time.Sleep(29 * time.Second)
		require.NoError(t, m.Err(2))
		time.Sleep(time.Hour)
		require.NoError(t, m.Err(1))
		require.EqualError(t, m.Err(2), "rank 2: rank lost: no heartbeat for 30s")
		require.True(t, m.Silent(2))

		peer.Close(errors.New("bye"))
		<-m.Left(1)
		require.EqualError(t, m.Err(1), "bye")
		require.False(t, m.Silent(1))
		require.NoError(t, m.Err(0))
		m.Close(io.EOF)
	})
}

func TestAGoodbyeDoesNotOvertakeAnAbort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Rank 0's own notice to rank 2 is as slow as can be: they have no connection.
		zeroToOne, oneToZero := net.Pipe()
		oneToTwo, twoToOne := net.Pipe()
		var ranks [3]Monitor
		for r, conns := range [][]net.Conn{{nil, zeroToOne, nil}, {oneToZero, nil, oneToTwo}, {nil, twoToOne, nil}} {
			ranks[r].Start(conns, 0, func(int) {})
			defer ranks[r].Close(io.EOF)
		}
		ranks[0].Abort(ErrAborted)
		synctest.Wait()
		ranks[1].Close(io.EOF)
		require.ErrorIs(t, ranks[2].Err(1), ErrAborted)
		require.ErrorIs(t, ranks[2].Err(2), ErrAborted)
	})
}

func ignoreChange(int) {}

// startPair returns the monitors of a group of two. They close with the test.
func startPair(t *testing.T, timeout time.Duration) (zero, one *Monitor) {
	toOne, toZero := net.Pipe()
	zero, one = new(Monitor), new(Monitor)
	zero.Start([]net.Conn{nil, toOne}, timeout, ignoreChange)
	one.Start([]net.Conn{toZero, nil}, timeout, ignoreChange)
	t.Cleanup(func() {
		zero.Close(io.EOF)
		one.Close(io.EOF)
	})
	return zero, one
}

// splitOff returns the monitor of a split, which closes with the test.
func splitOff(t *testing.T, parent *Monitor, id uint64, ranks []int, changed func(int)) *Monitor {
	child := new(Monitor)
	require.NoError(t, parent.Split(child, id, ranks, changed))
	t.Cleanup(func() { child.Close(io.EOF) })
	return child
}

func TestANoticeReachesOnlyItsGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		zero, one := startPair(t, time.Minute)
		rings := make(chan int, 10)
		reversed := []int{1, 0}
		ringer, rung := splitOff(t, zero, 1, reversed, ignoreChange), splitOff(t, one, 1, reversed, func(peer int) { rings <- peer })
		aborter, aborted := splitOff(t, zero, 2, reversed, ignoreChange), splitOff(t, one, 2, reversed, ignoreChange)
		unknown := splitOff(t, zero, 3, reversed, ignoreChange)

		ringer.Ring(0)
		aborter.Abort(ErrAborted)
		unknown.Abort(ErrAborted)
		zero.Close(errors.New("bye"))
		zero.Abort(ErrAborted)
		time.Sleep(time.Hour)

		require.Len(t, rings, 1)
		require.Equal(t, 1, <-rings)
		require.NoError(t, rung.Err(1))
		require.ErrorIs(t, aborted.Err(0), ErrAborted)
		require.EqualError(t, one.Err(0), "bye")
		require.NoError(t, one.Err(1), "an abort after Close is not sent")
		<-zero.Left(1)
	})
}

func TestSilenceLosesThePeerInEveryGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		toDead, dead := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, dead) }()
		var m Monitor
		m.Start([]net.Conn{nil, toDead}, 30*time.Second, ignoreChange)
		early := splitOff(t, &m, 1, []int{1, 0}, ignoreChange)
		m.Close(io.EOF)

		<-early.Left(0)
		require.EqualError(t, early.Err(0), "rank 0: rank lost: no heartbeat for 30s")
		var changes []int
		late := splitOff(t, early, 2, []int{1, 0}, func(peer int) { changes = append(changes, peer) })
		require.Equal(t, []int{1}, changes)
		require.EqualError(t, late.Err(1), "rank 1: rank lost: no heartbeat for 30s")
		require.True(t, late.Silent(1))
	})
}

func TestASplitNeedsAnOpenParentAndANewID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		zero, _ := startPair(t, 0)
		both := []int{0, 1}
		splitOff(t, zero, 7, both, ignoreChange)
		require.ErrorContains(t, zero.Split(new(Monitor), 7, both, ignoreChange), "id 7 is taken")
		zero.Close(io.ErrClosedPipe)
		require.ErrorIs(t, zero.Split(new(Monitor), 8, both, ignoreChange), io.ErrClosedPipe)
	})
}

func TestANoticeThatAStoppedPeerCutShortIsCompleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		toStopped, stopped := net.Pipe()
		var m Monitor
		m.Start([]net.Conn{nil, toStopped}, time.Minute, ignoreChange)
		defer m.Close(io.EOF)
		defer func() { _ = stopped.Close() }()

		go m.Abort(ErrAborted)
		var start bytes.Buffer
		_, err := io.CopyN(&start, stopped, 3)
		require.NoError(t, err)
		time.Sleep(2 * noticeTimeout)
		n, err := readNotice(io.MultiReader(&start, stopped))
		require.NoError(t, err)
		require.ErrorIs(t, n.cause, ErrAborted)
	})
}

func TestWatchEndsAnOpenThatWaitsInVain(t *testing.T) {
	waitForEver := func(ctx context.Context, _ Job) (Backend, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	for want, quit := range map[error]func(*Monitor, error){ErrAborted: (*Monitor).Abort, ErrRankLost: (*Monitor).Close} {
		synctest.Test(t, func(t *testing.T) {
			zero, one := startPair(t, 0)
			time.AfterFunc(time.Second, func() { quit(one, want) })
			_, err := zero.Watch([]int{0, 1}, waitForEver)(t.Context(), Job{})
			require.ErrorIs(t, err, want)
			synctest.Wait()
		})
	}
}

func FuzzReadNotice(f *testing.F) {
	for kind := range noticeHangUp + 1 {
		f.Add(notice{kind: kind, group: 7, cause: ErrAborted}.encode())
	}
	f.Add([]byte{byte(noticeGoodbye), 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 255, 255})
	f.Fuzz(func(t *testing.T, data []byte) {
		if n, err := readNotice(bytes.NewReader(data)); err == nil {
			require.Equal(t, n.kind == noticeAbort || n.kind == noticeGoodbye, n.cause != nil)
			require.Equal(t, data[:9], n.encode()[:9], "the kind and the group")
		}
	})
}
