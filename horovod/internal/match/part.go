package match

import (
	"math"
	"slices"

	"github.com/varflow/varflow/internal/wire"
)

// Part is what some ranks bring to one use of a name. Merged over all ranks, it is the decision.
type Part struct {
	Name     string
	Priority int
	Bytes    int
	// Last is the rank that came last, as far as the order of arrival at each level tells.
	Last int
	// Idle counts the ranks that have joined, and stand in without data.
	Idle int
	// Rooted is set by the root of a broadcast.
	Rooted bool

	// Call is the lowest rank's description of its call, and Other that of the lowest rank that differs from it.
	Call, Other Claim
	// Fault is the error of the lowest rank that has one in place of data.
	Fault Claim
	// Closed is set by the lowest rank that has closed without making this use.
	Closed Claim
	// Absent lists the lowest few ranks that were too late, and Absentees counts them all.
	Absent    string
	Absentees int
}

// JoinName is the name of the use by which a rank says that it stands in for every use that it has not made, until all
// ranks have said so. A rank must offer it after all its other parts, and none after it until it is decided.
// If it is decided as a failure, the machines must not be used again.
const JoinName = "\x00join"

// Claim is something that one rank says. It is empty if Text is.
type Claim struct {
	Rank int
	Text string
}

func lower(a, b Claim) Claim {
	if a.Text == "" || (b.Text != "" && b.Rank < a.Rank) {
		return b
	}
	return a
}

// listedAbsentees bounds the size of a part.
const listedAbsentees = 32

// AbsentRanks decodes Absent.
func (p *Part) AbsentRanks() (ranks []int) {
	for r := wire.NewReader([]byte(p.Absent)); r.More(); {
		ranks = append(ranks, r.Int(0, math.MaxInt32))
	}
	return ranks
}

// doomed tells whether the use fails whatever the other ranks bring, so that they need not be waited for.
func (p *Part) doomed() bool { return p.Absentees > 0 || p.Closed.Text != "" }

// merge adds the part of some other ranks. The order of merging does not matter, except to Last.
func (p *Part) merge(q *Part) {
	if q.Call.Text != "" {
		if p.Call.Text == "" || q.Priority > p.Priority {
			p.Priority = q.Priority
		}
		first := lower(p.Call, q.Call)
		var other Claim
		for _, c := range [...]Claim{p.Call, p.Other, q.Call, q.Other} {
			if c.Text != first.Text {
				other = lower(other, c)
			}
		}
		p.Call, p.Other, p.Bytes = first, other, max(p.Bytes, q.Bytes)
	}
	if q.Call.Text != "" || q.Fault.Text != "" {
		p.Last = q.Last
	}
	p.Idle, p.Rooted = p.Idle+q.Idle, p.Rooted || q.Rooted
	p.Fault, p.Closed = lower(p.Fault, q.Fault), lower(p.Closed, q.Closed)
	if q.Absentees > 0 {
		ranks := append(p.AbsentRanks(), q.AbsentRanks()...)
		slices.Sort(ranks)
		p.Absent, p.Absentees = listRanks(ranks[:min(len(ranks), listedAbsentees)]...), p.Absentees+q.Absentees
	}
}

func listRanks(ranks ...int) string {
	var b []byte
	for _, r := range ranks {
		b = wire.AppendInt(b, r)
	}
	return string(b)
}
