package server

import (
	"cmp"

	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/rounds"
)

// This file has the flight recorder's log of a server, which is under the server's lock. It has an entry for each task.

// keptTasks is the length of the log.
const keptTasks = 1024

// logTaskLocked is the machine's Opened.
func (s *Server) logTaskLocked(t *task) {
	if s.log == nil {
		return
	}
	first, w := t.Requests[0], &t.Work
	s.log.BeginLocked(&w.entry, first.Value.key.name)
	s.log.OfferLocked(&w.entry)
	w.waiter = taskWaiter{s, t}
	w.entry.Serial, w.entry.Shape, w.entry.Waiter = first.Serial, verbOf(first.Value.Ask), &w.waiter
}

func verbOf(ask protocol.Ask) string {
	switch ask.(type) {
	case *protocol.Push, *protocol.StoreSum:
		return "push"
	case *protocol.Pull:
		return "pull"
	case *protocol.Init, *protocol.Drop:
		return "init"
	}
	return "state"
}

// endStepLocked reports the end of a step to the machine, and that of a task to the log.
func (s *Server) endStepLocked(t *task, err error) {
	if t.Step == rounds.Answer {
		s.log.EndLocked(&t.Work.entry, cmp.Or(t.Err, err))
	}
	s.noteStepEndLocked(t)
	s.machine.Done(t, err)
}

// taskWaiter is a [flight.Waiter].
type taskWaiter struct {
	server *Server
	task   *task
}

func (w *taskWaiter) Awaited() []int {
	s := w.server
	s.mu.Lock()
	defer s.mu.Unlock()
	ranks := s.machine.Lacks(w.task)
	for i := range ranks {
		ranks[i] += s.cfg.FirstWorker
	}
	return ranks
}
