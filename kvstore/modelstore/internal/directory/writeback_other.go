//go:build !linux

package directory

import (
	"io"
	"os"
)

// withEarlyWriteback returns f, since only Linux can be told to begin writing a part of a file to the disk.
func withEarlyWriteback(f *os.File) io.WriterAt { return f }
