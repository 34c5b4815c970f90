package main

import (
	"fmt"
	"time"

	"github.com/varflow/varflow/internal/testsupport/footprint"
)

const (
	roundsPerSample = 10
	// warmUpSamples let pools, maps and stand-ins reach their working size.
	warmUpSamples = 3
	// The slack allows for what follows the highest backlog: records, and the stand-ins of a batch's waits.
	heapSlack, goroutineSlack = 4 << 20, 20
)

// heldTensors bounds the copies of its longest tensor that a stack holds at some times and not at others, such as in its
// device's pool, its folder and its recordings.
const heldTensors = 24

func exceeds(u, base footprint.Usage, heldBytes int) bool {
	return u.Heap > base.Heap+heapSlack+heldBytes || u.Goroutines > base.Goroutines+goroutineSlack ||
		u.Descriptors > base.Descriptors || u.Mappings > base.Mappings
}

// growth compares a process with what it held after warming up.
type growth struct {
	longestTensorBytes int
	samples            int
	base, latest       footprint.Usage
}

// check is called between rounds. It gives goroutines that are on their way out as long as a busy machine needs. A slow run
// may end within the warm-up, so it counts its comparisons.
func (g *growth) check(r *reporter) error {
	if g.samples++; g.samples <= warmUpSamples {
		g.latest = footprint.Measure()
		g.base = g.latest
		return nil
	}
	for pause := time.Millisecond; pause < 20*time.Second; pause *= 4 {
		if g.latest = footprint.Measure(); !exceeds(g.latest, g.base, heldTensors*g.longestTensorBytes) {
			r.countInspection(noGrowth)
			r.flush()
			return nil
		}
		time.Sleep(pause)
	}
	return fmt.Errorf("growth: %v", g)
}

func (g *growth) String() string {
	u, b := g.latest, g.base
	return fmt.Sprintf("heap %d to %d KiB, goroutines %d to %d, descriptors %d to %d, shared mappings %d to %d",
		b.Heap>>10, u.Heap>>10, b.Goroutines, u.Goroutines, b.Descriptors, u.Descriptors, b.Mappings, u.Mappings)
}
