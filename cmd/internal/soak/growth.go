package main

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"time"
)

const (
	roundsPerSample = 10
	// warmUpSamples let pools, maps and stand-ins reach their working size.
	warmUpSamples = 3
	// The slack allows for what follows the highest backlog: records, and the stand-ins of a batch's waits.
	heapSlack, goroutineSlack = 4 << 20, 20
)

// usage is what a process holds. Descriptors and shared mappings are counted on Linux only.
type usage struct{ heap, goroutines, descriptors, mappings int }

func measure() usage {
	descriptors, _ := os.ReadDir("/proc/self/fd") // before a collection can close a leaked file
	mappings, _ := os.ReadFile("/proc/self/maps")
	runtime.GC()
	runtime.GC() // the second empties the sync.Pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return usage{int(m.HeapAlloc), runtime.NumGoroutine(), len(descriptors), bytes.Count(mappings, []byte("/memfd:"))}
}

func (u usage) exceeds(base usage) bool {
	return u.heap > base.heap+heapSlack || u.goroutines > base.goroutines+goroutineSlack ||
		u.descriptors > base.descriptors || u.mappings > base.mappings
}

// growth compares a process with what it held after warming up. The zero value has seen nothing.
type growth struct {
	samples      int
	base, latest usage
}

// check is called between rounds. It gives goroutines that are on their way out a moment.
func (g *growth) check() error {
	if g.samples++; g.samples <= warmUpSamples {
		g.latest = measure()
		g.base = g.latest
		return nil
	}
	for pause := time.Millisecond; pause < time.Second; pause *= 4 {
		if g.latest = measure(); !g.latest.exceeds(g.base) {
			return nil
		}
		time.Sleep(pause)
	}
	return fmt.Errorf("growth: %v", g)
}

func (g *growth) String() string {
	u, b := g.latest, g.base
	return fmt.Sprintf("heap %d to %d KiB, goroutines %d to %d, descriptors %d to %d, shared mappings %d to %d",
		b.heap>>10, u.heap>>10, b.goroutines, u.goroutines, b.descriptors, u.descriptors, b.mappings, u.mappings)
}
