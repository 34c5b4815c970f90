package flight

import (
	"sync/atomic"
	"time"
)

// Time is in milliseconds since 1970. 0 means never.
type Time int64

const (
	// clockPeriod is how long one reading of the system's clock serves.
	clockPeriod = 10 * time.Millisecond
	// unread is the time of a clock that does not run.
	unread Time = 1
)

// Clock tells the time for the price of one load, since to read the system's clock takes a tenth of a small all-reduce. A
// reading serves until a timer discards it, and the next caller takes a new one. So nothing runs while no calls are made.
type Clock struct {
	reading atomic.Int64 // 0 once it has been discarded
	expiry  *time.Timer
}

// start leaves the clock at one time for good unless it is to run.
func (c *Clock) start(runs bool) {
	if runs {
		c.expiry = time.AfterFunc(clockPeriod, func() { c.reading.Store(0) })
	} else {
		c.reading.Store(int64(unread))
	}
}

// Now is never 0, and is early by about clockPeriod at most.
func (c *Clock) Now() Time {
	if reading := c.reading.Load(); reading != 0 {
		return Time(reading)
	}
	return c.read()
}

func (c *Clock) read() Time {
	now := time.Now().UnixMilli()
	if c.reading.CompareAndSwap(0, now) {
		c.expiry.Reset(clockPeriod)
	}
	return Time(now)
}

// IsStill tells whether the time is still one that Now has returned. Unlike Now, it never reads the system's clock.
func (c *Clock) IsStill(earlier Time) bool { return earlier != 0 && c.reading.Load() == int64(earlier) }
