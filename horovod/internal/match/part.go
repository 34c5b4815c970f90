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

// merge adds the part of some other ranks. The order of merging does not matter.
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
