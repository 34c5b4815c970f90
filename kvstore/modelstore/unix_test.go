//go:build linux || darwin

package modelstore_test

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/kvstore/modelstore"
)

func TestOnlyLoadWaitsForAPipe(t *testing.T) {
	dir := t.TempDir()
	pipe := filepath.Join(dir, nameOf(12))
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	save(t, dir, 13, 2)
	require.ErrorContains(t, loadInto(t, pipe, nil), "not a regular file")

	go func() { assert.NoError(t, os.WriteFile(pipe, must(os.ReadFile("testdata/v2.safetensors")), 0)) }()
	requireSame(t, golden(), must(modelstore.Load(pipe)))
}

func TestALackOfDescriptorsIsNoDamage(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, 1, 0)
	require.NoError(t, job(dir, append(make([]int, 40), tableRows), func(ctx context.Context, m member) { m.Save(ctx, m.part(2)) }))
	p := ranktest.Start(t, "Latest", []string{dirVariable + "=" + dir}, "sh", "-c", `ulimit -n 32; exec "$0"`, ranktest.Self(t))
	require.Contains(t, p.Succeed(), "too many open files")
}

func TestAFolderThatStaysLockedIsSavedIntoAllTheSame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		folder := must(os.Open(dir))
		require.NoError(t, syscall.Flock(int(folder.Fd()), syscall.LOCK_EX))
		start := time.Now()
		save(t, dir, 1, 0)
		require.GreaterOrEqual(t, time.Since(start), 2*time.Second) // of the test's own clock
		require.NoError(t, folder.Close())
		requireLatest(t, dir, sample(1))
	})
}
