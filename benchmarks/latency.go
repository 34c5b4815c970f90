package benchmarks

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// Latency is the time from a push to the start of its op.
type Latency struct{ P50, P99 time.Duration }

// WakeLatency measures how soon an op starts on workers that have had a millisecond to fall asleep. It fails for a wrong
// scheduler as [Measure] does, but has only one op pending at a time, and so no order to check.
func WakeLatency(s Scheduler, workers, samples int) (Latency, error) {
	if samples < 1 {
		return Latency{}, fmt.Errorf("%d samples: want at least one", samples)
	}
	epoch := time.Now()
	var started atomic.Int64 // since epoch; a wrong scheduler may run the op at any moment
	w := Chain().Doing(func() { started.Store(int64(time.Since(epoch))) })
	times := make([]time.Duration, samples)
	err := withWatchedRunner(s, w, workers, func(wr *watchedRunner) error {
		for i := range times {
			time.Sleep(time.Millisecond)
			pushed := time.Since(epoch)
			if err := wr.run(1); err != nil {
				return err
			}
			times[i] = time.Duration(started.Load()) - pushed
		}
		return nil
	})
	if err != nil {
		return Latency{}, err
	}
	slices.Sort(times)
	return Latency{times[samples/2], times[samples*99/100]}, nil
}
