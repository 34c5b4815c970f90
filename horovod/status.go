package horovod

import (
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/status/live"
)

// statusState is what a session keeps only for its status.
type statusState struct {
	entry    liveset.Entry
	progress agree.Progress
}

// Status says what the session is doing now.
func (s *Session) Status() live.Status {
	return live.Status{Kind: live.Session, ID: s.status.entry.ID(), Step: s.status.progress.Step()}
}

func (s *Session) publishStatus() { liveset.Add(&s.status.entry, s, (*Session).Status) }

// countUpdate is called as each update is judged, so by one op at a time.
func (o *Optimizer) countUpdate() {
	o.updates++
	o.session.status.progress.NoteUpdates(o.updates)
}
