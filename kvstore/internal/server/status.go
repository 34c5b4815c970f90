package server

import (
	"slices"

	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/rounds"
)

// Update is a push that the updater is applying.
type Update struct {
	Key string
	// Number tells it from all other updates of its server.
	Number int
	task   *task
}

// Updates returns those that are under way.
func (s *Server) Updates() []Update {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.updates)
}

// noteStepLocked is for a step that is about to begin.
func (s *Server) noteStepLocked(t *task) {
	if t.Step != rounds.Apply || t.Err != nil || s.cfg.Updater == nil {
		return
	}
	first := &t.Requests[0].Value
	if _, isPush := first.Ask.(*protocol.Push); isPush {
		s.updatesBegun++
		s.updates = append(s.updates, Update{first.key.name, s.updatesBegun, t})
	}
}

func (s *Server) noteStepEndLocked(t *task) {
	if t.Step == rounds.Apply {
		s.updates = slices.DeleteFunc(s.updates, func(u Update) bool { return u.task == t })
	}
}

// Requests counts those that have come for its keys. While it stays the same, a wait for the workers is the same wait.
func (s *Server) Requests() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}
