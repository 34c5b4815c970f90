package backend

import (
	"bytes"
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

func FuzzReadNotice(f *testing.F) {
	f.Add([]byte{noticeBeat, 0, 0, 0, 0})
	f.Add([]byte{noticeAbort, 4, 0, 0, 0, 1, 0, 2, 'x'})
	f.Add([]byte{noticeGoodbye, 255, 255, 255, 255})
	f.Fuzz(func(t *testing.T, data []byte) {
		if kind, cause, err := readNotice(bytes.NewReader(data)); err == nil {
			require.Equal(t, kind == noticeAbort || kind == noticeGoodbye, cause != nil)
		}
	})
}
