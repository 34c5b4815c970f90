package watchdog

import "time"

// StalledFor returns a time for which no op has ended, at least. It is 0 until a whole tick has passed without one.
func (d *Watchdog) StalledFor() time.Duration {
	if _, ended := d.cfg.Counts(); !d.armed || ended != d.ended {
		return 0
	}
	return time.Duration(d.quiet) * d.period
}
