package agree

import "slices"

// Signature is what the ranks must share in a use. Only the caller knows what it means.
type Signature string

// encodedError is a result of backend.EncodeError.
type encodedError string

// Claim is something that one rank says. The zero value is no claim.
type Claim[V comparable] struct {
	Value V
	Rank  int
	Made  bool
}

func claim[V comparable](rank int, value V) Claim[V] { return Claim[V]{value, rank, true} }

func (a Claim[V]) agreesWith(b Claim[V]) bool { return !a.Made || !b.Made || a.Value == b.Value }

// lower returns the claim of the lower rank, so that all ranks name the same one whatever the timing.
func lower[V comparable](a, b Claim[V]) Claim[V] {
	if !a.Made || (b.Made && b.Rank < a.Rank) {
		return b
	}
	return a
}

// lowestDissent returns the claim of the lowest rank that differs from first, if there is one.
func lowestDissent[V comparable](first Claim[V], claims ...Claim[V]) (dissent Claim[V]) {
	for _, c := range claims {
		if !c.agreesWith(first) {
			dissent = lower(dissent, c)
		}
	}
	return dissent
}

// Part is what some ranks bring to one use of a name. Merged over all ranks, it is the decision.
type Part struct {
	Terms
	// Last is the rank that came last, as far as the order of arrival at each level tells.
	Last int

	step    Claim[int] // of the lowest rank that gives one
	trouble *trouble   // nil unless the use fails
}

// Terms are the fields of a part that tend to be the same in each use of a name, and so need not travel again.
type Terms struct {
	// Signature is that of the lowest rank that has one.
	Signature Claim[Signature]
	Priority  int
	Bytes     int
	// Choice is the greatest that any rank has offered.
	Choice int
	// Joined counts the ranks that have joined, and stand in without data.
	Joined int
	// Rooted says that the rank whose data the others need, such as the root of a broadcast, has made its call.
	Rooted bool
}

// trouble is all that makes a use fail. Each claim is that of the lowest rank concerned.
type trouble struct {
	otherSignature Claim[Signature]
	otherStep      Claim[int]
	fault          Claim[encodedError]
	closed         Claim[struct{}] // it has closed without making this use
	// absent lists the lowest few ranks that were too late, and absentees counts them all.
	absent    []int
	absentees int
}

// listedAbsentees bounds the size of a part.
const listedAbsentees = 32

// doomed tells whether the use fails whatever the other ranks bring, so that they need not be waited for.
func (p *Part) doomed() bool {
	return p.trouble != nil && (p.trouble.absentees > 0 || p.trouble.closed.Made)
}

// merge adds the part of some other ranks. The order of merging does not matter, except to Last.
func (p *Part) merge(q *Part) {
	if q.Signature.Made && (!p.Signature.Made || q.Priority > p.Priority) {
		p.Priority = q.Priority
	}
	if q.Signature.Made || (q.trouble != nil && q.trouble.fault.Made) {
		p.Last = q.Last
	}
	p.Bytes = max(p.Bytes, q.Bytes)
	p.Choice = max(p.Choice, q.Choice)
	p.Joined += q.Joined
	p.Rooted = p.Rooted || q.Rooted
	if p.trouble != nil || q.trouble != nil || !p.Signature.agreesWith(q.Signature) || !p.step.agreesWith(q.step) {
		p.trouble = mergeTrouble(p, q)
	}
	p.Signature = lower(p.Signature, q.Signature)
	p.step = lower(p.step, q.step)
}

func mergeTrouble(p, q *Part) *trouble {
	a, b := p.troubleOrNone(), q.troubleOrNone()
	absent := slices.Concat(a.absent, b.absent)
	slices.Sort(absent)
	return &trouble{
		otherSignature: lowestDissent(lower(p.Signature, q.Signature), p.Signature, q.Signature, a.otherSignature, b.otherSignature),
		otherStep:      lowestDissent(lower(p.step, q.step), p.step, q.step, a.otherStep, b.otherStep),
		fault:          lower(a.fault, b.fault),
		closed:         lower(a.closed, b.closed),
		absent:         absent[:min(len(absent), listedAbsentees)],
		absentees:      a.absentees + b.absentees,
	}
}

func (p *Part) troubleOrNone() trouble {
	if p.trouble == nil {
		return trouble{}
	}
	return *p.trouble
}
