package rendezvous

import (
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// join returns a process that runs only when the test makes it poll.
func join(t *testing.T, dir, id string) *folderState {
	s, err := joinFolder(dir, Config{ProcessID: id, PeerTimeout: time.Second})
	require.NoError(t, err)
	t.Cleanup(s.lock.Release)
	return s
}

func pollFor(t *testing.T, d time.Duration, running ...*folderState) {
	for range d / maxPause {
		time.Sleep(maxPause)
		for _, s := range running {
			require.NoError(t, s.poll())
		}
	}
}

func TestAnObserverThatWasStoppedAccusesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		a, b := join(t, dir, "a"), join(t, dir, "b")
		pollFor(t, time.Second, a, b)
		time.Sleep(time.Hour)
		pollFor(t, time.Second/2, a)
		assert.Equal(t, Present, a.processes["b"].presence)
		pollFor(t, time.Second, a)
		assert.Equal(t, Silent, a.processes["b"].presence)
	})
}

func TestAnObserverThatCannotWriteAccusesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		a, b := join(t, dir, "a"), join(t, dir, "b")
		require.NoError(t, os.Remove(a.log.BeatPath(a.self)))
		for range 100 {
			time.Sleep(maxPause)
			require.Error(t, a.poll())
		}
		assert.Equal(t, Present, a.processes[b.self.ID].presence)
	})
}

func TestAllOfManyAreProbedInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		var others []*folderState
		for i := range 4 * presentProbes {
			others = append(others, join(t, dir, fmt.Sprint(i)))
		}
		observer := join(t, dir, "observer")
		pollFor(t, 3*time.Second/2, observer, others[0])
		assert.Len(t, observer.present, 1)
		assert.Len(t, observer.silent, len(others)-1)

		for _, s := range others {
			require.NoError(t, s.leave())
		}
		pollFor(t, time.Second, observer)
		assert.Empty(t, append(observer.present, observer.silent...), "those that are gone cost nothing")
	})
}

func TestAProcessLearnsThatItCountsAsGone(t *testing.T) {
	dir := t.TempDir()
	a, b := join(t, dir, "a"), join(t, dir, "b")
	require.NoError(t, b.recordGone(b.processes["a"]))
	assert.ErrorIs(t, a.create("key", []byte("value")), ErrGone)
	assert.ErrorIs(t, a.poll(), ErrGone)
	require.NoError(t, b.poll())
	assert.Empty(t, b.keys)
}

func TestADraftThatIsLeftOverwritesNoEntry(t *testing.T) {
	dir := t.TempDir()
	a := join(t, dir, "a")
	stem := a.log.LockPath(a.self)
	stem = stem[:len(stem)-len(".lock")]
	require.NoError(t, os.Link(stem[:len(stem)-len(a.self.Files)]+"0", stem+".draft"))
	require.NoError(t, a.create("key", []byte("value")))
	b := join(t, dir, "b")
	assert.Contains(t, b.processes, "a")
	assert.Contains(t, b.keys, "key")
}
