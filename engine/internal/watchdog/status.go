package watchdog

import "time"

// Stall is a stretch up to now in which no op has ended.
type Stall struct {
	// For is how long it has lasted, at least.
	For time.Duration
	// Pushed counts the ops that had been pushed by its start.
	Pushed uint64
}

// Stalled returns the zero value until a whole tick has passed in which no op has ended.
func (d *Watchdog) Stalled() Stall {
	if _, ended := d.cfg.Counts(); d.quiet == 0 || ended != d.ended {
		return Stall{}
	}
	return Stall{For: time.Duration(d.quiet) * d.period, Pushed: d.pushed}
}
