package flight

import "time"

// Relay keeps the news of a stall from being passed on by every rank that has noticed it, to every other. The zero value is
// ready to use, under its keeper's lock.
type Relay struct{ last time.Time }

// Admit tells whether news is to be acted on, which it is if none has been for half of the stall's limit.
func (r *Relay) Admit(limit time.Duration) bool {
	now := time.Now()
	if now.Sub(r.last) < min(limit/2, echoTime) {
		return false
	}
	r.last = now
	return true
}
