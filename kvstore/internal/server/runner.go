package server

import "sync"

// runners is the state of the goroutines that carry out steps. It is under the server's lock.
type runners struct {
	limit, running, idle int
	// waking says that a runner is on its way. It wakes the next if there is still work, so a burst wakes only as many as
	// it can keep busy.
	waking      bool
	waitForWork bool
	workReady   sync.Cond // for the idle ones
	exited      sync.Cond
}

// minApplies keeps a slow updater from holding up all other keys on a machine with few processors.
const minApplies = 4

func (s *Server) wakeRunnerLocked() {
	switch {
	case s.waking || !s.machine.HasDue():
	case s.idle > 0:
		s.waking = true
		s.workReady.Signal()
	case s.running < s.limit:
		s.waking = true
		s.running++
		go s.run()
	}
}

func (s *Server) run() {
	defer s.noteExit() // also if the user's code calls runtime.Goexit
	s.mu.Lock()
	s.waking = false
	for t := s.nextLocked(); t != nil; t = s.nextLocked() {
		s.wakeRunnerLocked()
		s.noteStepLocked(t)
		s.mu.Unlock()
		ended, err := s.step(t)
		s.mu.Lock()
		if ended {
			s.endStepLocked(t, err)
		}
	}
	s.mu.Unlock()
}

// nextLocked returns nil if the runner is to exit.
func (s *Server) nextLocked() *task {
	for !s.machine.HasDue() && s.waitForWork {
		s.idle++
		s.workReady.Wait()
		s.idle--
		s.waking = false
	}
	return s.machine.Next()
}

func (s *Server) noteExit() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running--
	s.wakeRunnerLocked()
	s.exited.Broadcast()
}

// done reports the end of a step that no runner has waited for.
func (s *Server) done(t *task, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endStepLocked(t, err)
	s.wakeRunnerLocked()
	s.exited.Broadcast()
}

// again gives a task back to the runners, for more of its step.
func (s *Server) again(t *task) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machine.Again(t)
	s.wakeRunnerLocked()
}

func (s *Server) stopRunnersLocked() {
	s.waitForWork = false
	s.workReady.Broadcast()
	for s.running > 0 || !s.machine.Idle() {
		s.exited.Wait()
	}
}
