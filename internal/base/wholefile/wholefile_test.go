package wholefile

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFileChangesOnlyOnceItIsWhole(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	content := func() string {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(data)
	}
	require.NoError(t, WriteBytes(path, 0o600, []byte("old")))

	err := Write(path, 0o600, func(w io.Writer) error {
		_, err := io.WriteString(w, "half")
		require.NoError(t, err)
		assert.Equal(t, "old", content())
		return io.ErrUnexpectedEOF
	})
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Equal(t, "old", content())

	require.NoError(t, WriteBytes(path, 0o600, []byte("new")))
	assert.Equal(t, "new", content())
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 1)
}
