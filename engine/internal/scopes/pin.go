package scopes

import "sync"

// longWalk is how many scopes an op may make busy before it is worth a pin.
const longWalk = 16

// pin keeps one deep scope of a tree busy although it may have no op, and with it all the scopes around it. The ops in
// and near that scope then need not walk to the root and back, one after another.
//
// A wait must not be held up by the pin. So it moves the pin out of the scope that it waits for, and while any wait in
// the tree lasts, the pin does not move in again.
type pin struct {
	mu    sync.Mutex
	at    *Scope
	waits int
}

// placeAt moves the pin to s, which is busy.
func (p *pin) placeAt(s *Scope) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waits == 0 {
		p.moveLocked(s)
	}
}

// moveLocked takes a scope that is busy, or nil.
func (p *pin) moveLocked(to *Scope) {
	if to != nil {
		to.busy.Add(1)
	}
	p.at.Leave()
	p.at = to
}

// BeginWait makes Busy and Idle exact, until EndWait.
func (s *Scope) BeginWait() {
	p := s.pin
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waits++
	if s.Contains(p.at) {
		p.moveLocked(s.parent)
	}
}

// EndWait undoes BeginWait.
func (s *Scope) EndWait() {
	p := s.pin
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waits--
}
