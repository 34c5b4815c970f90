package match

import (
	"slices"
)

// Fanout is the most children that a rank has. Up to 17 ranks, all are children of rank 0.
const Fanout = 16

// span is the ranks from first up to end. They are a subtree, with first as its root.
type span struct{ first, end int }

func (s span) size() int { return s.end - s.first }

func (s span) children(fanout int) []span {
	below := s.size() - 1
	n := min(fanout, below)
	spans := make([]span, n)
	for i := range spans {
		spans[i] = span{s.first + 1 + i*below/n, s.first + 1 + (i+1)*below/n}
	}
	return spans
}

// place is a rank's position in the tree.
type place struct {
	parent int // -1 at the root
	// sources are where its parts come from: the rank itself, and then each child's subtree.
	sources []span
	height  int // of the whole tree, in ranks
}

func locate(rank, size, fanout int) place {
	p := place{parent: -1, height: 1}
	for s := (span{0, size}); s.size() > 1; p.height++ {
		s = slices.MaxFunc(s.children(fanout), func(a, b span) int { return a.size() - b.size() })
	}
	s := span{0, size}
	for s.first != rank {
		p.parent = s.first
		children := s.children(fanout)
		s = children[slices.IndexFunc(children, func(c span) bool { return rank < c.end })]
	}
	p.sources = append([]span{{rank, rank + 1}}, s.children(fanout)...)
	return p
}
