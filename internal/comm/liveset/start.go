package liveset

import (
	"time"

	"github.com/varflow/varflow/status/live"
)

// start stands for a group, a session or a store that is not yet there to give its own status.
type start struct {
	entry   Entry
	kind    live.Kind
	rankMap RankMap
	call    string
	began   time.Time
}

// AddStart shows that this rank waits for the others in the call that makes something of a kind, until remove is called.
func AddStart(kind live.Kind, rankMap RankMap, call string) (remove func()) {
	s := &start{kind: kind, rankMap: rankMap, call: call, began: time.Now()}
	Add(&s.entry, s, (*start).readStatus)
	return s.entry.Remove
}

func (s *start) readStatus() live.Status {
	return live.Status{
		Kind: s.kind, ID: s.entry.ID(), State: live.StateStarting, Rank: s.rankMap.Rank, Size: s.rankMap.Size,
		Waits: []live.Wait{{Name: s.call, Phase: live.PhaseWaiting, Since: s.began}},
	}
}
