package flightreport

import (
	"fmt"
	"slices"

	"github.com/varflow/varflow/internal/base/printable"
	"github.com/varflow/varflow/internal/comm/flight"
)

// ranks are in order, with none twice.
type ranks []int

func union(all ...ranks) ranks {
	joined := slices.Concat(all...)
	slices.Sort(joined)
	return slices.Compact(joined)
}

func (r ranks) has(rank int) bool {
	_, found := slices.BinarySearch(r, rank)
	return found
}

func (r ranks) verb(ofOne, ofMany string) string {
	if len(r) == 1 {
		return ofOne
	}
	return ofMany
}

func (r ranks) String() string { return printable.Ranks(r) }

func nameOf(c call) string {
	switch {
	case c.isJoin():
		return "Join"
	case c.Step != nil:
		return fmt.Sprintf("%q of step %d", c.Name, *c.Step)
	}
	return fmt.Sprintf("%q", c.Name)
}

// giveTitles names each log. It gives an id only where there are several of a kind.
func giveTitles(logs []*sharedLog, size int) {
	nounOf := func(l *sharedLog) string {
		switch l.kind {
		case flight.Messages:
			return "group"
		case flight.Requests, flight.Server:
			return "store"
		}
		return printable.Line(string(l.kind))
	}
	// The logs of one store have ids that differ in their last parts, so each kind is counted by itself.
	counts := map[flight.Kind]int{}
	for _, l := range logs {
		counts[l.kind]++
	}
	for _, l := range logs {
		switch {
		case l.kind == flight.Pair:
			l.title = "the sends between " + l.members.String()
		case l.id == "world":
			l.title = "the job's group"
		case counts[l.kind] == 1 && nounOf(l) != "group":
			l.title = "the " + nounOf(l)
		case len(l.members) < size:
			l.title = fmt.Sprintf("%s %s of %v", nounOf(l), printable.Line(l.id), l.members)
		default:
			l.title = nounOf(l) + " " + printable.Line(l.id)
		}
	}
}
