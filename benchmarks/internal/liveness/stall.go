package liveness

import "time"

// interval is the time between two looks. They are so rare that they do not show in a measurement.
const interval = 250 * time.Millisecond

// Stalls returns true once look has said for as long as patience that something is overdue, with the same progress each
// time. It returns false when stop is closed.
//
// It counts looks, and not the time between them, so a process that was suspended is not taken for stalled.
func Stalls(stop <-chan struct{}, patience time.Duration, look func() (progress int64, overdue bool)) bool {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var last int64
	for still := time.Duration(0); still < patience; {
		select {
		case <-stop:
			return false
		case <-ticker.C:
		}
		progress, overdue := look()
		if overdue && progress == last {
			still += interval
		} else {
			still, last = 0, progress
		}
	}
	return true
}
