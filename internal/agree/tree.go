package agree

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

// fanout is the most children that a rank has. Up to 17 ranks, all are children of rank 0.
const fanout = 16

// span is the ranks from first up to end. They are a subtree, with first as its root.
type span struct{ first, end int }

func only(rank int) span { return span{rank, rank + 1} }

func (s span) size() int { return s.end - s.first }

func (s span) holds(rank int) bool { return s.first <= rank && rank < s.end }

func (s span) children(fanout int) []span {
	below := s.size() - 1
	n := min(fanout, below)
	spans := make([]span, n)
	for i := range spans {
		spans[i] = span{s.first + 1 + i*below/n, s.first + 1 + (i+1)*below/n}
	}
	return spans
}

// spans are the subtrees that a use lacks. Only the root of each can tell which of its ranks are missing.
type spans []span

func (all spans) String() string {
	words := make([]string, len(all))
	for i, s := range all {
		words[i] = fmt.Sprintf("rank %d", s.first)
		if s.size() > 1 {
			words[i] = fmt.Sprintf("some of ranks %d to %d", s.first, s.end-1)
		}
	}
	return strings.Join(words, ", ")
}

// place is a rank's position in a tree.
//
// Its sources are where its parts come from: the rank itself, and then each child's subtree. Its neighbours are those
// that it has links to: its parent, and then each child. So a child has the same index among both.
type place struct {
	rank       int
	sources    []span
	neighbours []int
	height     int // of the whole tree, in ranks
}

const (
	self   = 0 // the index of a rank among its own sources
	parent = 0 // the index of its parent among its neighbours

	// nobody is the parent of the root.
	nobody = -1
)

// set has a bit for each of some sources, or of some neighbours.
type set uint32

func setOf(index int) set { return 1 << index }

func (s set) has(index int) bool { return s&setOf(index) != 0 }

func (s set) lowest() int { return bits.TrailingZeros32(uint32(s)) }

func (s set) withoutLowest() set { return s & (s - 1) }

// placeInTree places a rank among all ranks of a group.
func placeInTree(rank, size, fanout int) place {
	height := 1
	for s := (span{0, size}); s.size() > 1; height++ {
		s = slices.MaxFunc(s.children(fanout), func(a, b span) int { return a.size() - b.size() })
	}
	above, own := nobody, span{0, size}
	for own.first != rank {
		above = own.first
		children := own.children(fanout)
		own = children[slices.IndexFunc(children, func(c span) bool { return c.holds(rank) })]
	}
	return newPlace(rank, above, own.children(fanout), height)
}

// placeInPair places a rank in a tree of two, whose root is the lower rank.
func placeInPair(rank, peer int) place {
	if rank < peer {
		return newPlace(rank, nobody, []span{only(peer)}, 2)
	}
	return newPlace(rank, peer, nil, 2)
}

func newPlace(rank, above int, children []span, height int) place {
	p := place{rank: rank, sources: append([]span{only(rank)}, children...), neighbours: []int{above}, height: height}
	for _, child := range children {
		p.neighbours = append(p.neighbours, child.first)
	}
	return p
}

func (p *place) isRoot() bool { return p.neighbours[parent] == nobody }

func (p *place) allSources() set { return setOf(len(p.sources)) - 1 }

// towards returns the neighbour through which another rank is reached.
func (p *place) towards(rank int) int {
	if child := slices.IndexFunc(p.sources, func(s span) bool { return s.holds(rank) }); child > self {
		return child
	}
	return parent
}
