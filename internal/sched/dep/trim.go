package dep

import (
	"maps"
	"slices"
)

// maxStragglers bounds the map in which they are looked up.
const maxStragglers = 1024

// Trim gives back the memory that only ended ops needed, and the slots after the first keep.
//
// An op that is still pending in one of those, such as one that listens for as long as the program runs, becomes a
// straggler: its slot is found by its sequence number from then on, and its node is no longer registered. If there are too
// many, the slots up to the last pending op stay.
func (g *Graph) Trim(keep int) {
	g.predecessors = nil
	g.trimSlots(keep)
	g.trimBatches()
	g.trimReaders()
}

// HasStragglers tells whether a later Trim may give back more.
func (g *Graph) HasStragglers() bool { return len(g.stragglers) > 0 }

// straggler returns the slot of h if that is one.
func (g *Graph) straggler(h Handle) *nodeSlot {
	if h.Seq >= g.stragglersBelow {
		return nil
	}
	return g.stragglers[h.Seq]
}

func (g *Graph) trimSlots(keep int) {
	maps.DeleteFunc(g.stragglers, func(_ uint64, s *nodeSlot) bool { return !s.node.pending() })
	if len(g.stragglers) == 0 {
		g.stragglers, g.stragglersBelow = map[uint64]*nodeSlot{}, 0
	}

	var pending []nodeSlot
	afterLastPending := keep
	for i := len(g.slots) - 1; i >= keep; i-- {
		if !g.slots[i].node.pending() {
			continue
		}
		afterLastPending = max(afterLastPending, i+1)
		pending = append(pending, g.slots[i])
		if len(g.stragglers)+len(pending) > maxStragglers {
			keep, pending = afterLastPending, nil
			break
		}
	}
	for _, s := range pending {
		g.stragglers[s.seq] = &s
		g.stragglersBelow = max(g.stragglersBelow, s.seq+1)
	}
	if keep < len(g.slots) {
		g.slots = slices.Clone(g.slots[:keep])
	}
}

// trimBatches drops the empty places after the last replay that is under way.
func (g *Graph) trimBatches() {
	used := len(g.batches)
	for used > 0 && g.batches[used-1].Load() == nil {
		used--
	}
	if used < len(g.batches) {
		g.batches = slices.Clone(g.batches[:used])
	}
}
