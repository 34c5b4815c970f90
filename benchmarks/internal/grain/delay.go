package grain

import (
	"runtime"
	"time"
)

// timerSlack is how late Go may fire a timer in a process that is idle, with a margin.
const timerSlack = 1500 * time.Microsecond

// After calls f on a goroutine of its own when d has passed.
//
// A timer alone would turn a chain of waits of microseconds into one of milliseconds. So the last stretch is spent
// watching the clock, and yielding to any goroutine that has work.
func After(d time.Duration, f func()) {
	deadline := time.Now().Add(d)
	go func() {
		time.Sleep(time.Until(deadline) - timerSlack)
		var previous time.Duration
		for left := time.Until(deadline); left > 0; left = time.Until(deadline) {
			if left == previous {
				time.Sleep(left) // The clock is too coarse to watch, or is synctest's.
			}
			previous = left
			runtime.Gosched()
		}
		f()
	}()
}
