package agree

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/varflow/varflow/collective/backend"
)

// Limits say how long a use may lack ranks, or a transfer stand still, before that is logged and before it fails.
// A duration that is not positive means never.
type Limits struct{ Warning, Timeout time.Duration }

// Period is the time between ticks, or 0 if none are needed. A wait is timed from the tick after it began, so it is
// noticed at most a quarter late.
func (l Limits) Period() time.Duration {
	shortest := min(l.Warning, l.Timeout)
	if shortest <= 0 {
		shortest = max(l.Warning, l.Timeout)
	}
	if shortest <= 0 {
		return 0
	}
	return max(shortest/8, time.Millisecond)
}

func reached(waited, limit time.Duration) bool { return limit > 0 && waited >= limit }

// answerTime is how long a rank's links may take to answer, on top of the time-outs.
const answerTime = 5 * time.Second

// tick reports and expires the uses that have stalled. transferring says that this rank has a transfer under way, or that
// some rank's has moved since the last tick. The error tells of a use that has gone undecided for so long that some rank
// cannot be answering at all, as when its process is stopped.
func (m *machine[T]) tick(elapsed time.Duration, transferring bool) error {
	m.sinceTransfer += elapsed
	if transferring {
		m.sinceTransfer = 0
	}
	names := m.names.open()
	for _, name := range names {
		for i := range name.uses {
			name.uses[i].addAge(elapsed)
		}
	}
	m.advanceAll()
	m.catchUp()
	for _, name := range names {
		if err := m.checkAnswers(name); err != nil {
			return err
		}
	}
	return nil
}

func (u *use[T]) addAge(elapsed time.Duration) {
	if u.ticked {
		u.age += elapsed
	}
	u.ticked = true
}

// checkAnswers looks at how long the oldest use of a name has waited for a neighbour. Each level of the tree may hold it
// for one time limit. A decision may also wait for any number of transfers, which the watch looks after.
func (m *machine[T]) checkAnswers(name *nameState[T]) error {
	if len(name.uses) == 0 || name.text == JoinName {
		return nil
	}
	u := &name.uses[0]
	overdue := min(u.age, m.sinceTransfer) - answerTime
	silent := m.missing(u)
	certain := len(silent) == 1 && silent[0].size() == 1
	// A neighbour may itself be waiting for the rank that is to blame, and is given the time to name that one.
	switch {
	case silent == nil && !m.isRoot():
		overdue -= 4 * m.limits.Period()
		silent, certain = spans{only(m.neighbours[parent])}, m.height == 2
	case slices.ContainsFunc(silent, func(s span) bool { return s.size() > 1 }):
		overdue -= 2 * m.limits.Period()
	}
	switch perLevel := overdue / time.Duration(m.height); {
	case silent == nil:
	case reached(perLevel, m.limits.Timeout):
		err := &silenceError{fmt.Sprintf("no answer about %q from %v", ShownName(name.text), silent), nobody}
		if certain {
			err.rank = silent[0].first
		}
		return err
	case reached(perLevel, m.limits.Warning) && !u.warned:
		u.warned = true
		m.stalls = append(m.stalls, stallNotice{name.text, silent})
	}
	return nil
}

// silenceError is a stall that the ranks cannot get over. If one rank is known to be its cause, that counts as lost.
type silenceError struct {
	text string
	rank int // or nobody
}

func (e *silenceError) Error() string { return e.text }

func (e *silenceError) Unwrap() error {
	if e.rank == nobody {
		return nil
	}
	return backend.Lost(e.rank, errors.New("it does not answer"))
}

// pursueMissing does what can be done for the first use of a name that has not been passed up, which lacks some sources.
func (m *machine[T]) pursueMissing(name *nameState[T]) {
	u := &name.uses[name.passed]
	if m.closing.has(self) && !u.arrived.has(self) {
		u.add(self, &Part{trouble: &trouble{closed: claim(m.rank, struct{}{})}})
	}
	// A join never times out, since it lasts as long as another rank has data.
	overdue := reached(u.age, m.limits.Timeout) && name.text != JoinName
	switch {
	case u.expired:
	case u.doomed() || overdue:
		m.expire(name)
	default:
		m.sendDemand(probe, name, m.closing&^u.probed)
		u.probed |= m.closing
		if reached(u.age, m.limits.Warning) {
			m.warn(name)
		}
	}
}

// sendDemand goes to those of some sources that the use being pursued lacks.
func (m *machine[T]) sendDemand(kind demandKind, name *nameState[T], sources set) {
	if to := m.children(sources &^ name.uses[name.passed].arrived); to != 0 {
		m.signal(to, demand{kind, name.text, name.passed})
	}
}

// expire gives up on the ranks that the use being pursued lacks.
func (m *machine[T]) expire(name *nameState[T]) {
	u := &name.uses[name.passed]
	if u.expired {
		return
	}
	u.expired = true
	if !u.arrived.has(self) {
		u.add(self, &Part{trouble: &trouble{absent: []int{m.rank}, absentees: 1}})
		u.call = m.putIn(name)
	}
	m.sendDemand(expire, name, m.allSources())
}

// warn has the use being pursued logged here and on the ranks below that wait for it. A subtree that is missing logs its
// own absentees, which this rank cannot tell apart.
func (m *machine[T]) warn(name *nameState[T]) {
	u := &name.uses[name.passed]
	if u.warned || u.arrived == m.allSources() {
		return
	}
	u.warned = true
	notice := stallNotice{name.text, m.missing(u)}
	m.stalls = append(m.stalls, notice)
	m.signal(m.children(u.arrived), notice)
	for i, s := range m.sources {
		if s.size() > 1 {
			m.sendDemand(report, name, setOf(i))
		}
	}
}

func (m *machine[T]) missing(u *use[T]) (missing spans) {
	for i, s := range m.sources {
		if !u.arrived.has(i) {
			missing = append(missing, s)
		}
	}
	return missing
}

// passOnStall takes the parent's notice about a use that has this subtree's part.
func (m *machine[T]) passOnStall(notice stallNotice) {
	m.stalls = append(m.stalls, notice)
	m.signal(m.children(m.allSources()), notice)
	if name := m.names.find(notice.name); name != nil {
		for i := range name.passed {
			name.uses[i].warned = true
		}
	}
}

// answerDemand takes the parent's demand about a use that lacked this subtree when it was sent.
func (m *machine[T]) answerDemand(d demand) error {
	if m.joined == m.allSources() {
		return nil // the parent is about to learn that it can stand in for this subtree
	}
	name := m.names.findOrAdd(d.name)
	if d.index > name.passed {
		return fmt.Errorf("rank %d asked about use %d of %q, and this rank has passed %d", m.neighbours[parent], d.index, d.name, name.passed)
	}
	if d.index < name.passed {
		return nil // the part is on its way
	}
	u := m.openUse(name, name.passed)
	m.standIn(u)
	m.pursueMissing(name)
	if d.kind == expire {
		m.expire(name)
	} else if d.kind == report && !u.expired {
		m.warn(name)
	}
	m.advance(name)
	return nil
}
