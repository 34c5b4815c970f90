package flight

import (
	"context"
	"fmt"
	"slices"

	"github.com/varflow/varflow/collective/backend"
)

// Place is one group's place in a rank's recorder. A nil Place records nothing, and writes nothing.
type Place struct {
	*Recorder
	id     string
	ranks  []int // in the first group; nil if they are all of its ranks, in order
	splits int   // belongs to the collective under way
}

// Split returns the place of the group that a split has given this rank, or nil if ranks is. Every rank of the parent calls
// it for every split, which keeps their counts equal.
func (p *Place) Split(color int, ranks []int) *Place {
	if p == nil {
		return nil
	}
	p.splits++
	if ranks == nil {
		return nil
	}
	id := fmt.Sprintf("%s/%d", p.id, p.splits)
	if color != 0 {
		id += fmt.Sprintf(":%d", color)
	}
	return p.part(id, ranks)
}

// Pair returns the place of two of the group's ranks.
func (p *Place) Pair(a, b int) *Place {
	if p == nil {
		return nil
	}
	a, b = min(a, b), max(a, b)
	return p.part(fmt.Sprintf("%s/%d-%d", p.id, a, b), []int{a, b})
}

func (p *Place) part(id string, ranks []int) *Place {
	part := &Place{Recorder: p.Recorder, id: id}
	if len(ranks) == p.groupSize() && slices.IsSorted(ranks) {
		part.ranks = p.ranks // So a duplicate takes no memory for each rank.
		return part
	}
	part.ranks = make([]int, len(ranks))
	for i, rank := range ranks {
		part.ranks[i] = p.jobRank(rank)
	}
	return part
}

func (p *Place) groupSize() int {
	if p.ranks == nil {
		return p.size
	}
	return len(p.ranks)
}

func (p *Place) jobRank(rank int) int {
	if p.ranks == nil {
		return rank
	}
	return p.ranks[rank]
}

// NewLogRecord returns a log of this place with no entries.
func (p *Place) NewLogRecord(kind Kind) LogRecord {
	return LogRecord{ID: p.id, Kind: kind, Ranks: p.ranks}
}

// Writes tells whether there is a folder for records.
func (p *Place) Writes() bool { return p != nil && p.folder != "" }

// WriteFailure writes a record for an error whose ranks are those of this group, and returns once that is in its folder, or
// has taken too long. The caller must hold no log's lock, and should let the program see the error only afterwards.
func (p *Place) WriteFailure(err error) {
	if !p.Writes() || p.isPlannedEnd(err) {
		return
	}
	t := trouble{cause: CauseOf(err), reason: textOf(err)}
	blame := backend.BlameOf(err)
	if blame.LostRank < 0 && blame.Aborted {
		blame.LostRank = blame.Rank
	}
	if rank := blame.LostRank; rank >= 0 && rank < p.groupSize() {
		t.blamed = new(p.jobRank(rank))
	}
	p.startWrite(t).await()
}

// WriteWarning starts to write a record for a stall that has failed nothing yet. It does not block, and may be called under
// any lock.
func (p *Place) WriteWarning(reason string) {
	if p.Writes() {
		p.startWrite(trouble{cause: StallWarning, reason: reason})
	}
}

type privateKey struct{}

// Private is the wish of a library for a group whose own calls are not recorded, since it keeps a log of what they are for.
type Private struct {
	// Place is set to that of the new group.
	Place *Place
	// Unrecorded gives the group no place at all, and so none to what descends from it.
	Unrecorded bool
}

// WithPrivate returns the context for the Duplicate that makes such a group.
func WithPrivate(ctx context.Context, p *Private) context.Context {
	return context.WithValue(ctx, privateKey{}, p)
}

// PrivateOf returns nil for a context that asks for no private group.
func PrivateOf(ctx context.Context) *Private {
	p, _ := ctx.Value(privateKey{}).(*Private)
	return p
}
