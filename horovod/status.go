package horovod

import (
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/status/live"
)

// statusState is what a session keeps only for its status.
type statusState struct {
	entry    liveset.Entry
	rankMap  liveset.RankMap
	progress agree.Progress
}

func (s *Session) publishStatus(g *collective.Group) {
	s.status.rankMap = liveset.RankMapOf(g)
	liveset.Add(&s.status.entry, s, (*Session).Status)
}

// Status says what the session is doing now. Its waits are the uses that lack ranks, and those whose data is moving. A call
// that waits for its own inputs is not among them: the engine's status has the op that holds it up.
//
// It waits for no op and no other rank, and may be called inside an op and after Close.
func (s *Session) Status() live.Status {
	status := live.Status{
		Kind: live.KindSession, ID: s.status.entry.ID(), EngineID: liveset.EngineID(s.engine),
		Rank: s.status.rankMap.Rank, Size: s.status.rankMap.Size, Step: s.status.progress.Step(),
	}
	s.negotiator.FillStatus(&status)
	return status
}

// countUpdate is called as each update is judged, so by one op at a time.
func (o *Optimizer) countUpdate() {
	o.updates++
	o.session.status.progress.NoteUpdates(o.updates)
}
