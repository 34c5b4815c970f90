package rendezvous_test

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/elastic/rendezvous"
)

const timeout = time.Second

type presences = map[string]rendezvous.Presence

type connection struct {
	rendezvous.Rendezvous
	t *testing.T
}

func connect(t *testing.T, url, id string) connection {
	r, err := rendezvous.Open(t.Context(), url, rendezvous.Config{ProcessID: id, PeerTimeout: timeout})
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return connection{r, t}
}

func (c connection) create(key, value string) {
	require.NoError(c.t, c.Create(c.t.Context(), key, []byte(value)))
}

func (c connection) watch() rendezvous.Changes {
	changes, err := c.Watch(c.t.Context())
	require.NoError(c.t, err)
	return changes
}

// watchFor returns the presences that change in some time, and how many calls of Watch fail.
func (c connection) watchFor(d time.Duration) (changed presences, failures int) {
	ctx, cancel := context.WithTimeout(c.t.Context(), d)
	defer cancel()
	changed = presences{}
	for {
		changes, err := c.Watch(ctx)
		maps.Copy(changed, changes.Processes)
		if ctx.Err() != nil {
			return changed, failures
		}
		if err != nil {
			require.NotErrorIs(c.t, err, rendezvous.ErrGone)
			failures++
		}
	}
}

// inLog returns the files of a folder's log that match a pattern.
func inLog(t *testing.T, dir, pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(dir, "rendezvous-*", pattern))
	require.NoError(t, err)
	return paths
}

func skipOnWindows(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no modes, and keeps a folder in place while a file in it is open")
	}
}

func TestAFolderHasManySpellings(t *testing.T) {
	t.Chdir(t.TempDir())
	first := connect(t, "my runs/job", "first")
	absolute, err := filepath.Abs("my runs/job")
	require.NoError(t, err)
	second := connect(t, "File://my%20runs/job/", "second")
	t.Chdir(t.TempDir())
	first.create("a", "1")
	second.create("b", "2")
	assert.Len(t, connect(t, "file://"+filepath.ToSlash(absolute), "third").watch().Keys, 2)
}

func TestAFolderIsPrivateAndTidy(t *testing.T) {
	skipOnWindows(t)
	dir := filepath.Join(t.TempDir(), "job")
	a := connect(t, dir, "a")
	a.create("key", "value")
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		require.NoError(t, err)
		assert.Zero(t, info.Mode()&0o077, path)
		return nil
	}))
	own := filepath.Join(dir, "0")
	require.NoError(t, os.WriteFile(own, []byte("the user's"), 0o600))
	require.NoError(t, connect(t, dir, "b").Close())
	require.NoError(t, a.Close())
	assert.Empty(t, inLog(t, dir, "*.*"))
	assert.FileExists(t, own)
	assert.ErrorContains(t, a.Create(t.Context(), "late", []byte("value")), "closed")
}

func TestAFolderThatIsAwayIsAnOutage(t *testing.T) {
	skipOnWindows(t)
	synctest.Test(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "job")
		a, b := connect(t, dir, "a"), connect(t, dir, "b")
		a.watchFor(timeout)
		require.NoError(t, os.Rename(dir, dir+"-away"))
		assert.ErrorIs(t, a.Create(t.Context(), "key", []byte("lost")), fs.ErrNotExist)
		assert.NoDirExists(t, dir)

		// A new job at the same path is none of theirs.
		stranger := connect(t, dir, "stranger")
		assert.Error(t, a.Create(t.Context(), "key", []byte("lost")))
		changed, failures := a.watchFor(5 * timeout)
		assert.Empty(t, changed)
		assert.InDelta(t, 150, failures, 100, "one for each poll")
		assert.Equal(t, presences{"stranger": rendezvous.Present}, stranger.watch().Processes)
		require.NoError(t, stranger.Close())

		require.NoError(t, os.RemoveAll(dir))
		require.NoError(t, os.Rename(dir+"-away", dir))
		b.create("key", "kept")
		a.create("key", "second")
		assert.Equal(t, "kept", string(a.watch().Keys["key"]))
		changed, failures = a.watchFor(2 * timeout)
		assert.Empty(t, changed)
		assert.Zero(t, failures)
	})
}

func TestAProcessThatEndsUnseenIsGoneByItsLock(t *testing.T) {
	skipOnWindows(t)
	synctest.Test(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "job")
		a := connect(t, dir, "a")
		require.NoError(t, os.Rename(dir, dir+"-away"))
		assert.Error(t, a.Close())
		require.NoError(t, os.Rename(dir+"-away", dir))
		b := connect(t, dir, "b")
		assert.Equal(t, presences{"a": rendezvous.Gone, "b": rendezvous.Present}, b.watch().Processes)
		assert.Len(t, inLog(t, dir, "*.*"), 2, "only those of b")
	})
}

func TestAFolderThatIsBeingEmptiedIsNoNewJob(t *testing.T) {
	dir := t.TempDir()
	a := connect(t, dir, "a")
	for _, path := range inLog(t, dir, "0") {
		require.NoError(t, os.Remove(path))
	}
	assert.ErrorIs(t, a.Create(t.Context(), "key", []byte("value")), fs.ErrNotExist)
}

func TestADamagedEntryIsSkipped(t *testing.T) {
	dir := t.TempDir()
	a := connect(t, dir, "a")
	a.create("damaged", "first")
	a.create("sound", "first")
	require.NoError(t, a.Close())
	require.NoError(t, os.Truncate(inLog(t, dir, "1")[0], 0))
	b := connect(t, dir, "b")
	b.create("damaged", "second")
	b.create("sound", "second")
	assert.Equal(t, map[string][]byte{"damaged": []byte("second"), "sound": []byte("first")}, b.watch().Keys)
}

func TestAFolderThatCannotBeUsedFailsAtOnce(t *testing.T) {
	for header, want := range map[string]string{
		`{"version": 2, "id": 7}`:     "has version 2, and this program reads up to 1",
		``:                            "rendezvous.json is damaged",
		`{"version": 1, "id": "../"}`: "rendezvous.json is damaged",
		`{"version": 1, "id": "AB"}`:  "are missing",
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, "rendezvous.json")
		require.NoError(t, os.WriteFile(path, []byte(header), 0o600))
		assert.ErrorContains(t, openError(t, dir), want)
		assert.ErrorContains(t, openError(t, path), "the folder "+path)
	}
}

// The golden folder has a process that has closed, and one whose lock is free, but was taken on another host.
func TestVersion1KeepsOpening(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
		c := connect(t, dir, "new")
		assert.Equal(t, rendezvous.Changes{
			Keys:      map[string][]byte{"view.1": []byte("two\nlines"), "View.1": []byte("other")},
			Processes: presences{"closed": rendezvous.Gone, "remote": rendezvous.Present, "new": rendezvous.Present},
		}, c.watch())

		start := time.Now()
		assert.Equal(t, presences{"remote": rendezvous.Silent}, c.watch().Processes)
		assert.InDelta(t, 5, time.Since(start).Seconds(), 0.2, "its own time-out counts")
		require.NoError(t, os.WriteFile(inLog(t, dir, "REMOTE.beat")[0], []byte("8\n"), 0o600))
		assert.Equal(t, presences{"remote": rendezvous.Present}, c.watch().Processes)
	})
}

// The time is that of a bubble, so this counts pauses between polls, whatever the machine.
func TestPollsAreQuickOnlyAfterAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		a, b := connect(t, dir, "a"), connect(t, dir, "b")
		a.watchFor(timeout)
		delay := func(key string) time.Duration {
			start := time.Now()
			b.create(key, "value")
			assert.Contains(t, a.watch().Keys, key)
			return time.Since(start)
		}
		assert.LessOrEqual(t, delay("idle"), 50*time.Millisecond)
		assert.LessOrEqual(t, delay("busy"), time.Millisecond)
		a.watchFor(timeout)
		a.create("own", "value")
		a.watch()
		assert.LessOrEqual(t, delay("answer"), time.Millisecond)
	})
}
