package flight

import "time"

// Relay keeps the news of a stall from being passed on by every rank that has noticed it, to every other. The zero value is
// ready to use, under its keeper's lock.
type Relay struct{ last time.Time }

// Admit tells whether news is to be acted on, which it is if none has been for a while. limit is that of the stall warning.
func (r *Relay) Admit(limit time.Duration) bool {
	now := time.Now()
	quiet := echoTime
	if limit > 0 {
		quiet = min(quiet, limit/2)
	}
	if now.Sub(r.last) < quiet {
		return false
	}
	r.last = now
	return true
}
