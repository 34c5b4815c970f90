package server

import "github.com/varflow/varflow/kvstore/internal/protocol"

// reply answers all requests, and tells whether their answers have gone already.
func (s *Server) reply(t *task, answer []byte) (gone bool) {
	j := &t.Work
	var sent func()
	if len(answer) > protocol.InlineBytes { // A shorter one is copied at once.
		sent = func() {
			if j.noteSent() {
				s.done(t, nil)
			}
		}
	}
	j.unsent.Store(1)
	// This rank's own answer is a copy, which can be made while the links send theirs.
	for _, own := range [...]bool{false, true} {
		for _, r := range t.Requests {
			switch {
			case r.Value.IsOwn() != own:
			case !r.Reads:
				r.Value.Reply(nil, nil)
			default:
				j.unsent.Add(1)
				if !r.Value.Reply(answer, sent) {
					j.unsent.Add(-1)
				}
			}
		}
	}
	return j.noteSent()
}

// noteSent counts unsent down, and tells whether that was the last.
func (j *taskState) noteSent() bool {
	isLast := j.unsent.Add(-1) == 0
	if isLast {
		j.release()
	}
	return isLast
}
