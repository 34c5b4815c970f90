package collective

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/flight"
)

// Split divides the group, as MPI does: ranks with the same color form a new group, in the order of their keys and
// then of their ranks. A negative key stands for the caller's rank. A rank with a negative color joins no group, and
// gets nil. All ranks call it, and each closes the group that it gets.
func (g *Group) Split(ctx context.Context, color, key int) (*Group, error) {
	return g.split(ctx, "Group.Split", kindSplit, color, key)
}

// Duplicate returns a group of the same ranks whose calls are independent of this one's, for a library to use in
// private. It is aborted and closed with this group. All ranks call it.
func (g *Group) Duplicate(ctx context.Context) (*Group, error) {
	return g.split(ctx, "Group.Duplicate", kindDuplicate, 0, -1)
}

// splitWish is the payload of a split's header.
type splitWish struct {
	Color, Key int64
	Host       uint64
	// Job is how the ranks of a group from New come by one id for their flight records.
	Job uint64
}

func (g *Group) split(ctx context.Context, method string, k kind, color, key int) (child *Group, err error) {
	err = g.do(ctx, method, summary(k), func() error {
		if g.flight.invalid != nil && flight.PrivacyOf(ctx) != flight.Public {
			return g.flight.invalid
		}
		if key < 0 {
			key = g.rank
		}
		mine := splitWish{Color: int64(color), Key: int64(key), Host: g.host}
		if g.parent == nil {
			mine.Job = g.flight.recorder.Proposal()
		}
		if err := g.agree(ctx, &header{kind: k}, encodePayload(mine)); err != nil {
			return err
		}
		wishes := make([]splitWish, g.size)
		var ranks []int
		for r := range wishes {
			wishes[r] = decodePayload[splitWish](g.payload(r))
			if color >= 0 && wishes[r].Color == mine.Color {
				ranks = append(ranks, r)
			}
		}
		slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(wishes[a].Key, wishes[b].Key) })

		if g.parent == nil {
			g.flight.recorder.SetJob(wishes[0].Job)
		}
		recorder := g.flight.recorder.Split(color, ranks)

		b, err := g.backend.Split(ctx, ranks)
		if err != nil || ranks == nil {
			return err
		}
		child = newGroup(b)
		child.status.rankMap = g.status.rankMap.Split(ranks)
		child.parent, child.backendName, child.worldRank = g, g.backendName, g.worldRank
		child.host, child.localRank = g.host, 0
		for _, r := range ranks[:child.rank] {
			if wishes[r].Host == g.host {
				child.localRank++
			}
		}
		child.inheritRecorder(ctx, &g.flight, recorder)
		return g.adopt(child, k == kindDuplicate)
	})
	if err != nil {
		return nil, err
	}
	return child, nil
}

// adopt records a new group, or closes it if this one has been closed or aborted meanwhile.
func (g *Group) adopt(child *Group, duplicate bool) error {
	g.mu.Lock()
	broken := g.broken.Load()
	if broken == nil && g.closed {
		broken = new(backend.Lost(g.rank, errClosed))
	}
	if broken == nil {
		g.children[child] = duplicate
	}
	g.mu.Unlock()
	if broken != nil {
		return errors.Join(*broken, child.Close())
	}
	return nil
}

func (g *Group) family() map[*Group]bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return maps.Clone(g.children)
}

// disown has the parent forget a closed group, once it has no open split through which to be reached.
func (g *Group) disown() {
	for ; ; g = g.parent {
		g.mu.Lock()
		finished := g.closed && len(g.children) == 0
		g.mu.Unlock()
		if !finished {
			return
		}
		if g.parent == nil {
			g.status.entry.Remove()
			return
		}
		g.parent.mu.Lock()
		delete(g.parent.children, g)
		g.parent.mu.Unlock()
	}
}
