//go:build unix && !aix

package directory

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// The folder's lock is held for a few renames. Whoever holds it much longer has been stopped, or is another program, and
// must not keep a checkpoint from being saved.
const (
	folderLockPatience = 2 * time.Second
	folderLockPoll     = 500 * time.Microsecond
)

// lockFolder locks the folder itself, which leaves no file behind, and works where we may only read.
func lockFolder(dir string) (unlock func()) {
	folder, err := os.OpenFile(filepath.Clean(dir), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return func() {} // what the caller does next fails with a better error
	}
	for deadline := time.Now().Add(folderLockPatience); !tryLock(folder) && time.Now().Before(deadline); {
		time.Sleep(folderLockPoll)
	}
	return func() {
		// Closing would not be enough while a child that another goroutine is starting has a copy of the descriptor.
		_ = unix.Flock(int(folder.Fd()), unix.LOCK_UN)
		_ = folder.Close()
	}
}

// tryLock locks f until it is closed. It returns false only if someone else has the lock, since some file systems have
// no locks at all.
func tryLock(f *os.File) bool {
	return !errors.Is(unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// isLocked takes a file that it cannot open, such as another user's, to be in use.
func isLocked(path string) bool {
	f, err := os.OpenFile(path, os.O_RDWR, 0) // NFS locks only a file that is open for writing
	if err != nil {
		return true
	}
	defer func() { _ = f.Close() }()
	return !tryLock(f)
}

// closeForRename does nothing, since an open file can be renamed, and so stays locked until it has been.
func closeForRename(*os.File) {}
