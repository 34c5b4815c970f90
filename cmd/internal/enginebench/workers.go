package enginebench

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
)

// maxWorkers is the most that a pool of the engine takes.
const maxWorkers = 1 << 14

// cores returns how many goroutines can run at once.
func cores() int { return min(runtime.GOMAXPROCS(0), runtime.NumCPU()) }

// parseWorkers reads numbers and ranges, such as "1-4,8", and returns each number once, from the least up.
func parseWorkers(text string) ([]int, error) {
	chosen := make([]bool, maxWorkers+1)
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(strings.TrimSpace(from))
		last, lastErr := strconv.Atoi(strings.TrimSpace(to))
		if firstErr != nil || lastErr != nil || first < 1 || last < first || last > maxWorkers {
			return nil, fmt.Errorf("--workers has %q: want numbers from 1 to %d or rising ranges of them, such as 1-4,8",
				item, maxWorkers)
		}
		for n := first; n <= last; n++ {
			chosen[n] = true
		}
	}
	var workers []int
	for n, isChosen := range chosen {
		if isChosen {
			workers = append(workers, n)
		}
	}
	return workers, nil
}

// doublingUpTo returns the powers of two below most, and then most.
func doublingUpTo(most int) []int {
	var workers []int
	for n := 1; n < most; n *= 2 {
		workers = append(workers, n)
	}
	return append(workers, most)
}
