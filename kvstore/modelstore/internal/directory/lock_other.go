//go:build !unix || aix

package directory

import (
	"os"
	"sync"
)

// Windows cannot lock a folder, so only the goroutines of one process exclude each other. It needs no lock on an
// unfinished file, because nobody can rename that while it is open.

var folderMu sync.Mutex

func lockFolder(string) (unlock func()) {
	folderMu.Lock()
	return folderMu.Unlock
}

func tryLock(*os.File) bool { return true }

func isLocked(string) bool { return false }

// closeForRename closes f, whose data has been synced.
func closeForRename(f *os.File) { _ = f.Close() }
