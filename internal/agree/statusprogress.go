package agree

import "sync/atomic"

// Progress is the step that a session or a store has reached. It is safe for concurrent use, and writes only what has changed,
// so that the calls of one step share its cache line.
type Progress struct {
	given   atomic.Int64
	isGiven atomic.Bool
	updates atomic.Int64 // one more than the most that any call of NoteUpdates has had
}

// NoteStep takes the step of a call that has its turn.
func (p *Progress) NoteStep(s Step) {
	if s.Given && (p.given.Load() != int64(s.Number) || !p.isGiven.Load()) {
		p.given.Store(int64(s.Number))
		p.isGiven.Store(true)
	}
}

// NoteUpdates takes the number of updates that one optimizer, or one key, has behind it.
func (p *Progress) NoteUpdates(count int) {
	for most := p.updates.Load(); most <= int64(count) && !p.updates.CompareAndSwap(most, int64(count)+1); {
		most = p.updates.Load()
	}
}

// Step returns nil if nothing has been noted.
func (p *Progress) Step() *int {
	if p.isGiven.Load() {
		return new(int(p.given.Load()))
	}
	if updates := p.updates.Load(); updates > 0 {
		return new(int(updates - 1))
	}
	return nil
}
