package collective

import (
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/rankreport"
)

// These methods tell varflow run what it needs to name the rank that failed first.

// reportEnd must come before the other ranks can hear that this one aborts or closes the group. Only in the first group
// is a cause sure to be a failure, since a library also gives one when it closes its own groups in good order.
func (g *Group) reportEnd(cause error) {
	event := rankreport.Left
	if cause != nil && g.parent == nil {
		event = rankreport.Failed
	}
	rankreport.Tell(g, rankreport.EventOf(g, event, backend.BlameOf(cause).Rank))
}

// reportLoss is for the error of a call, and must come before the caller has it.
func (g *Group) reportLoss(blame backend.Blame) {
	if blame.Lost || blame.Aborted {
		rankreport.Tell(g, rankreport.EventOf(g, rankreport.Left, blame.Rank))
	}
}

// joiner is a rank that has no group yet.
type joiner int

func (j joiner) Rank() int { return int(j) }

func (joiner) BackendName() string { return "not yet chosen" }

// withdrawReport is for the start of a collective, which shows that the program carries on. One on a library's group
// does not show that, since a library finishes earlier work in the background.
func (g *Group) withdrawReport() {
	if !g.descendsFromDuplicate() {
		rankreport.Withdraw(g)
	}
}

func (g *Group) descendsFromDuplicate() bool {
	for ; g.parent != nil; g = g.parent {
		g.parent.mu.Lock()
		duplicate := g.parent.children[g]
		g.parent.mu.Unlock()
		if duplicate {
			return true
		}
	}
	return false
}
