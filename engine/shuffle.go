package engine

import (
	"math/rand/v2"
	"sync"
	"time"
)

// shuffler gives ops seeded random priorities. Its methods do nothing on a nil shuffler.
//
// Workers that keep up with the pusher would leave nothing to choose from, so ops that are ready when pushed are held
// back until somebody waits, or for shuffleDelay.
type shuffler struct {
	engine *Engine
	seed   uint64

	mu        sync.Mutex
	held      []*record
	timer     *time.Timer
	dissolved bool
}

// shuffleDelay is long enough for thousands of pushes, and short enough for a program that waits by other means.
const shuffleDelay = 20 * time.Millisecond

func (s *shuffler) priority(seq uint64) int64 {
	return int64(rand.NewPCG(s.seed, seq).Uint64()>>2) + 1
}

func (s *shuffler) hold(r *record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = append(s.held, r)
	if s.dissolved || s.engine.waiting.Load() > 0 {
		s.release()
	} else if s.timer == nil {
		s.timer = time.AfterFunc(shuffleDelay, s.flush)
	}
}

func (s *shuffler) flush() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release()
}

func (s *shuffler) release() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
	// A pool's ops enter its heap in one step, so that a searching worker cannot take one before it has seen the rest.
	byPool := make(map[*pool][]*record)
	for _, r := range s.held {
		p := s.engine.pools[r.pool]
		byPool[p] = append(byPool[p], r)
	}
	s.held = s.held[:0]
	for p, records := range byPool {
		p.ranked.PushAll(records, (*record).rank)
		p.notify()
	}
}

func (s *shuffler) dissolve() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dissolved = true
	s.release()
}
