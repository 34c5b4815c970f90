package liveset

import "github.com/varflow/varflow/status/live"

// RankMap relates a group to the job's first group, by whose ranks a status goes.
type RankMap struct {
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
	// RankMapOf returns the rank map of a group.
	RankMapOf func(Group) RankMap
	// EngineID returns the ID in an engine's status, without the cost of making that.
	EngineID func(Engine) uint64
)

// World returns the number that a rank of the group has in the first group.
func (m RankMap) World(rank int) int {
	if m.Ranks == nil {
		return rank
	}
	return m.Ranks[rank]
}

// Range returns the least range that holds the group's ranks from first up to end, which is not empty.
func (m RankMap) Range(first, end int) live.RankRange {
	if m.Ranks == nil {
		return live.RankRange{From: first, To: end - 1}
	}
	r := live.RankRange{From: m.World(first), To: m.World(first)}
	for rank := first + 1; rank < end; rank++ {
		r.From, r.To = min(r.From, m.World(rank)), max(r.To, m.World(rank))
	}
	return r
}

// Split returns the rank map of a group that has some of this one's ranks.
func (m RankMap) Split(ranks []int) RankMap {
	world, same := make([]int, len(ranks)), true
	for i, rank := range ranks {
		world[i] = m.World(rank)
		same = same && world[i] == i
	}
	m.Ranks = world
	if same {
		m.Ranks = nil
	}
	return m
}
