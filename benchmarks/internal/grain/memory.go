package grain

import (
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/varflow/varflow/internal/base/cpu"
)

// Memory is the working set of ops that are bound by memory. They only read it, so any of them may run at once.
type Memory []line

// line is one cache line, of which an op reads the first word.
type line [cpu.LineSize / 8]uint64

// NewMemory returns a working set of at least this size, which must be positive.
func NewMemory(bytes int) Memory {
	m := make(Memory, (bytes+cpu.LineSize-1)/cpu.LineSize)
	for i := range m {
		m[i][0] = uint64(i) // Pages that were never written would all be the kernel's one page of zeros.
	}
	return m
}

// Stream reads n lines from the first on, going round at the end, and returns the sum of their first words.
//
//go:noinline
func (m Memory) Stream(first uint64, n int) (sum uint64) {
	for at := int(first % uint64(len(m))); n > 0; at = 0 {
		piece := m[at:min(at+n, len(m))]
		for i := range piece {
			sum += piece[i][0]
		}
		n -= len(piece)
	}
	return sum
}

// LineTime measures how many nanoseconds a line takes each of this many goroutines, while they all stream.
func (m Memory) LineTime(streams int) float64 {
	// Each stream goes on where it has stopped, so that it finds in the caches only what an op would.
	const rounds, lines = 8, 1 << 18
	streams = min(streams, runtime.GOMAXPROCS(0))
	best := time.Duration(math.MaxInt64)
	for round := range rounds {
		var all sync.WaitGroup
		start := time.Now()
		for stream := range streams {
			all.Go(func() { m.Stream(uint64(stream*(len(m)/streams)+round*lines), lines) })
		}
		all.Wait()
		best = min(best, time.Since(start))
	}
	return float64(max(best, 1)) / lines
}
