package ranktest

import (
	"flag"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
)

// OverlapWaits lets all of a package's parallel tests run at once, and not only one for each processor. It is for a
// package in which they mostly wait. Call it in TestMain: the command line is parsed later, so -parallel still wins.
func OverlapWaits() {
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
}

// MemoryDir is t.TempDir in memory, where the system has such a file system. It is for a test that saves hundreds of
// times, and would spend most of its time waiting for the disk.
func MemoryDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/dev/shm", "varflowtest")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return dir
}
