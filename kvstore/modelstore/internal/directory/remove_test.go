package directory

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestShardsStayWhileAFileThatMayNameThemCannotBeRead(t *testing.T) {
	dir, old := t.TempDir(), EntryFor(1)
	shards := shardsPrefix + newID(1)
	require.NoError(t, os.Mkdir(filepath.Join(dir, shards), 0o700))
	for _, name := range []string{old.Name, "best.safetensors", "other.safetensors.lock"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	headers := map[string]Header{
		old.Name:                 {IsCheckpoint: true, Iteration: 1, ShardFolder: shards},
		"best.safetensors":       {Unreadable: fs.ErrPermission},
		"other.safetensors.lock": {Unreadable: fs.ErrPermission},
	}
	inspect := func(path string) Header { return headers[filepath.Base(path)] }

	require.ErrorIs(t, Prune(dir, []Entry{old}, nil, inspect), fs.ErrPermission)
	sweep(dir, inspect)
	require.DirExists(t, filepath.Join(dir, shards))

	delete(headers, "best.safetensors")
	headers["other.safetensors.lock"] = Header{Unreadable: syscall.EIO}
	sweep(dir, inspect)
	require.DirExists(t, filepath.Join(dir, shards))

	headers["other.safetensors.lock"] = Header{Unreadable: fs.ErrPermission}
	sweep(dir, inspect)
	names, err := readNames(dir)
	require.NoError(t, err)
	require.Equal(t, []string{"best.safetensors", "other.safetensors.lock"}, names)
}
