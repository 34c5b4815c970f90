package directory

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// writebackBytes is how much is written before the disk is told to begin on it.
const writebackBytes = 8 << 20

// withEarlyWriteback returns a writer that keeps the disk busy while the file is filled, which leaves less for its sync.
func withEarlyWriteback(f *os.File) io.WriterAt { return &earlyWriteback{file: f} }

type earlyWriteback struct {
	file  *os.File
	begun int64 // the disk has been told of all before this offset
}

func (w *earlyWriteback) WriteAt(data []byte, offset int64) (int, error) {
	n, err := w.file.WriteAt(data, offset)
	if end := (offset + int64(n)) / writebackBytes * writebackBytes; end > w.begun {
		// This does not wait, and so leaves any error of the disk's for the sync to report.
		_ = unix.SyncFileRange(int(w.file.Fd()), w.begun, end-w.begun, unix.SYNC_FILE_RANGE_WRITE)
		w.begun = end
	}
	return n, err
}
