package liveset

import "github.com/varflow/varflow/status/live"

// Place relates a group to the job's first group, by whose ranks a status goes.
type Place struct {
	// Rank and Size are those of the first group.
	Rank, Size int
	// Ranks has the rank in the first group for each of this one. It is nil if they are the same.
	Ranks []int
}

// Group is a *collective.Group.
type Group interface{ WorldRank() int }

// Engine is an *engine.Engine.
type Engine interface{ Status() live.Status }

// Packages collective and engine import this one, and set these.
var (
	// PlaceOf returns the place of a group.
	PlaceOf func(Group) Place
	// EngineID returns the ID in an engine's status, without the cost of making that.
	EngineID func(Engine) uint64
)

// World returns the number that a rank of the group has in the first group.
func (p Place) World(rank int) int {
	if p.Ranks == nil {
		return rank
	}
	return p.Ranks[rank]
}

// Range returns the least range that holds the group's ranks from first up to end, which is not empty.
func (p Place) Range(first, end int) live.Range {
	if p.Ranks == nil {
		return live.Range{From: first, To: end - 1}
	}
	r := live.Range{From: p.World(first), To: p.World(first)}
	for rank := first + 1; rank < end; rank++ {
		r.From, r.To = min(r.From, p.World(rank)), max(r.To, p.World(rank))
	}
	return r
}

// Split returns the place of a group that has some of this one's ranks.
func (p Place) Split(ranks []int) Place {
	world, same := make([]int, len(ranks)), true
	for i, rank := range ranks {
		world[i] = p.World(rank)
		same = same && world[i] == i
	}
	p.Ranks = world
	if same {
		p.Ranks = nil
	}
	return p
}
