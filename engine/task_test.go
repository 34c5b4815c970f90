package engine

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

// Prefetching counts on these sizes, and a field more would put two tasks on one cache line.
func TestTasksFillWholeCacheLines(t *testing.T) {
	if unsafe.Sizeof(uintptr(0)) != 8 {
		t.Skip("the layout is for 64-bit processors")
	}
	require.EqualValues(t, 64, unsafe.Sizeof(task{}))
	require.EqualValues(t, 256, unsafe.Sizeof(pushedTask{}))
}
