package flight

import (
	"fmt"
	"slices"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/printable"
)

// GroupRecorder is one group's part of a rank's recorder. A nil one records nothing, and writes nothing.
type GroupRecorder struct {
	*Recorder
	id     string
	ranks  []int // in the first group; nil if they are all of its ranks, in order
	splits int   // belongs to the collective under way
}

// Split returns the recorder of the group that a split has given this rank, or nil if ranks is. Every rank of the parent
// calls it for every split, which keeps their counts equal.
func (g *GroupRecorder) Split(color int, ranks []int) *GroupRecorder {
	if g == nil {
		return nil
	}
	g.splits++
	if ranks == nil {
		return nil
	}
	id := fmt.Sprintf("%s/%d", g.id, g.splits)
	if color != 0 {
		id += fmt.Sprintf(":%d", color)
	}
	return g.part(id, ranks)
}

// Pair returns the recorder of two of the group's ranks.
func (g *GroupRecorder) Pair(a, b int) *GroupRecorder {
	if g == nil {
		return nil
	}
	a, b = min(a, b), max(a, b)
	return g.part(fmt.Sprintf("%s/%d-%d", g.id, a, b), []int{a, b})
}

func (g *GroupRecorder) part(id string, ranks []int) *GroupRecorder {
	part := &GroupRecorder{Recorder: g.Recorder, id: id}
	if len(ranks) == g.groupSize() && slices.IsSorted(ranks) {
		part.ranks = g.ranks // So a duplicate takes no memory for each rank.
		return part
	}
	part.ranks = make([]int, len(ranks))
	for i, rank := range ranks {
		part.ranks[i] = g.jobRank(rank)
	}
	return part
}

func (g *GroupRecorder) groupSize() int {
	if g.ranks == nil {
		return g.size
	}
	return len(g.ranks)
}

func (g *GroupRecorder) jobRank(rank int) int {
	if g.ranks == nil {
		return rank
	}
	return g.ranks[rank]
}

// NewLogRecord returns a log of this group with no entries.
func (g *GroupRecorder) NewLogRecord(kind Kind) LogRecord {
	return LogRecord{ID: g.id, Kind: kind, Ranks: g.ranks}
}

// Writes tells whether there is a folder for records.
func (g *GroupRecorder) Writes() bool { return g != nil && g.folder != "" }

// WriteFailure writes a record for an error whose ranks are those of this group, and returns once that is in its folder, or
// has taken too long. The caller must hold no log's lock, and should let the program see the error only afterwards.
func (g *GroupRecorder) WriteFailure(err error) {
	if !g.Writes() || g.isPlannedEnd(err) {
		return
	}
	t := trouble{cause: CauseOf(err), reason: textOf(err)}
	blame := backend.BlameOf(err)
	if blame.LostRank < 0 && blame.Aborted {
		blame.LostRank = blame.Rank
	}
	if rank := blame.LostRank; rank >= 0 && rank < g.groupSize() {
		t.blamed = new(g.jobRank(rank))
	}
	g.startWrite(t).await()
}

// WriteFailures is WriteFailure for the first error of each cause, since one trouble may fail a thousand calls, each in its own
// words.
func (g *GroupRecorder) WriteFailures(errs []error) {
	written := map[Cause]bool{}
	for _, err := range errs {
		if cause := CauseOf(err); !written[cause] {
			written[cause] = true
			g.WriteFailure(err)
		}
	}
}

// WriteWarning starts to write a record for a stall that has failed nothing yet. It does not block, and may be called under
// any lock.
func (g *GroupRecorder) WriteWarning(reason string) {
	if g.Writes() {
		g.startWrite(trouble{cause: StallWarning, reason: printable.Shorten(reason, maxErrorBytes)})
	}
}
