//go:build !unix || aix

package directory

import (
	"os"
	"sync"
)

// These systems have no flock, so only the goroutines of one process exclude each other from a folder, and an unfinished
// file has no lock. On Windows it is safe from a sweep all the same, because nobody can rename a file that is open.

var folderMu sync.Mutex

func lockFolder(string) (unlock func()) {
	folderMu.Lock()
	return folderMu.Unlock
}

func tryLock(*os.File) bool { return true }

func isLocked(string) bool { return false }

// closeForRename closes f, whose data has been synced.
func closeForRename(f *os.File) { _ = f.Close() }
