package statuspost

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// These functions drop all errors, since a file that stays is no reason to fail a job.

// RemovePostsOfTheDead removes the posts of this host's processes that no longer exist. Nothing can be told of other hosts'.
func RemovePostsOfTheDead(dir string) {
	host, _ := os.Hostname()
	posts, _, _ := ReadPosts(dir)
	for i := range posts {
		if post := &posts[i]; post.Host == host && isGone(post.PID) {
			_ = os.Remove(filepath.Join(dir, post.fileName))
		}
	}
}

func isGone(pid int) bool {
	process, err := os.FindProcess(pid)
	if err != nil {
		return true // Only Windows looks for the process at once.
	}
	defer process.Release() //nolint:errcheck // as above
	return errors.Is(process.Signal(syscall.Signal(0)), os.ErrProcessDone)
}

// RemoveSecret undoes [KeepSecret], unless a later job has put its own secret in the folder.
func RemoveSecret(dir, secret string) {
	path := filepath.Join(dir, secretFile)
	if kept, err := os.ReadFile(path); err == nil && string(kept) == secret {
		_ = os.Remove(path)
	}
}
