package collective

import (
	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/status/live"
)

// statusState is what a group keeps only for its status.
type statusState struct {
	entry liveset.Entry
	place liveset.Place
}

func init() {
	liveset.PlaceOf = func(g liveset.Group) liveset.Place { return g.(*Group).status.place }
}

// publishStatus is for a first group, whose status covers those that are split from it.
func (g *Group) publishStatus() {
	g.status.place = liveset.Place{Rank: g.rank, Size: g.size}
	liveset.Add(&g.status.entry, g, (*Group).readStatus)
}

func (g *Group) readStatus() live.Status {
	return live.Status{Kind: live.Group, ID: g.status.entry.ID(), Rank: g.rank, Size: g.size}
}

// publishStart shows a rank that has no group yet, until withdraw is called.
func publishStart(launcher.Place) (withdraw func()) { return func() {} }
