package benchmarks

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Both sides find the file on the disk, and not in the page cache.
func BenchmarkCheckpointLoadIntoCold(b *testing.B) {
	benchmarkLoadInto(b, func(path string) {
		f, err := os.Open(path)
		require.NoError(b, err)
		require.NoError(b, errors.Join(unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED), f.Close()))
	})
}
