package flight

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective/backend"
)

func newTestLog(g *GroupRecorder, length int) *Log {
	return g.NewLog(LogConfig{Kind: Session, Length: length, Lock: new(sync.Mutex)})
}

func namesAndStates(l *Log) (all []string) {
	for _, e := range l.Copy().Entries {
		all = append(all, fmt.Sprint(e.Name, " ", e.State))
	}
	return all
}

func TestPendingCallsOutlastTheRing(t *testing.T) {
	l := newTestLog(New("", 0, 2), 2)
	var first, middle, last, passing Call
	l.BeginLocked(&first, "first")
	l.BeginLocked(&middle, "middle")
	l.BeginLocked(&last, "last")
	l.OfferLocked(&last)
	l.EndLocked(&middle, nil)
	require.Zero(t, testing.AllocsPerRun(100, func() {
		l.BeginLocked(&passing, "passing")
		l.OfferLocked(&passing)
		l.EndLocked(&passing, nil)
		l.NoteAbsenceLocked("other", 1, nil)
	}))
	require.Equal(t, []string{"first pushed", "last waiting", "passing done", "other stood in"}, namesAndStates(l))

	l.EndLocked(&first, errors.New(strings.Repeat("é", maxErrorBytes)+": disk full"))
	l.EndLocked(&first, nil)
	require.Equal(t, []string{"first failed", "last waiting", "other stood in"}, namesAndStates(l))
	text := l.Copy().Entries[0].Error
	require.LessOrEqual(t, len(text), maxErrorBytes)
	require.Regexp(t, "^é.*: disk full$", text)
}

func TestTheVariableTakesTheSpellingsOfOff(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, off := range []string{"", " ", "0", "false"} {
		t.Setenv(Variable, off)
		folder, err := Folder()
		require.NoError(t, err)
		require.Empty(t, folder)
	}
	t.Setenv(Variable, "1")
	_, err := Folder()
	require.ErrorContains(t, err, `VARFLOW_FLIGHT_DIR is "1": want a folder`)
	t.Setenv(Variable, "./0")
	_, err = Folder()
	require.NoError(t, err)
	require.DirExists(t, "0")
}

func TestTheClockIsReadOnceInEachPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clock := New(t.TempDir(), 0, 1).Clock()
		for range 2 {
			time.Sleep(time.Hour)
			now := Time(time.Now().UnixMilli())
			require.Equal(t, now, clock.Now())
			time.Sleep(clockPeriod - time.Millisecond)
			require.True(t, clock.IsStill(now))
			require.Equal(t, now, clock.Now())
		}
	})
}

// slowSource stands for anything that holds a write up, such as a disk.
type slowSource struct{ released chan struct{} }

func (s *slowSource) Copy() LogRecord {
	<-s.released
	return LogRecord{}
}

func TestErrorsWaitForASlowWriteOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder := t.TempDir()
		g, slow := New(folder, 0, 1), &slowSource{make(chan struct{})}
		g.Add(slow)
		began := time.Now()
		g.WriteWarning("a warning waits for nothing")
		require.Zero(t, time.Since(began))
		for range 3 {
			g.WriteFailure(fmt.Errorf("again: %w", backend.ErrAborted))
		}
		require.Equal(t, writePatience, time.Since(began))

		close(slow.released)
		synctest.Wait()
		files, err := os.ReadDir(folder)
		require.NoError(t, err)
		require.Len(t, files, 2)
	})
}

func TestOnlyTheLastClosedLogsAreKept(t *testing.T) {
	world := New(t.TempDir(), 2, 4)
	for range 2 * keptClosedLogs {
		l := newTestLog(world.Split(1, []int{3, 2}).Pair(1, 0), 1)
		l.NoteAbsenceLocked("x", 1, nil)
		l.Close()
		l.Close()
	}
	logs := world.newRecord(trouble{}, 1).Logs
	require.Len(t, logs, keptClosedLogs)
	last := logs[len(logs)-1]
	require.Equal(t, LogRecord{ID: "world/32:1/0-1", Kind: Session, Ranks: []int{3, 2}, Closed: true, Entries: last.Entries}, last)
}
