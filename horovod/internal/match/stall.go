package match

import (
	"fmt"
	"strings"
	"time"
)

// answerTime is how long a rank's communication loop may take to answer, on top of the time-outs.
const answerTime = 5 * time.Second

// Tick reports and expires the uses that have stalled. It returns an error if a use has gone undecided for so long
// that some rank cannot be answering at all, as when its process is stopped.
func (m *Machine) Tick(now time.Duration) error {
	m.advanceAll(now)
	for name, q := range m.names {
		// Each level of the tree may hold a use for one time-out.
		if u := &q.uses[0]; m.expires(u) && (now-u.since-answerTime)/time.Duration(m.height) > m.cfg.Timeout {
			silent := fmt.Sprintf("rank %d", max(m.parent, 0))
			if u.arrived != m.all {
				silent = m.missing(u)
			}
			return fmt.Errorf("no answer about %q from %s", name, silent)
		}
	}
	return nil
}

// expires exempts a join, which lasts as long as another rank has data.
func (m *Machine) expires(u *use) bool { return m.cfg.Timeout > 0 && u.Name != JoinName }

// press does what can be done for the first incomplete use of a name.
func (m *Machine) press(now time.Duration, u *use, index int) {
	nudge := func(kind Kind, sources uint32) {
		m.sendDown(sources&^u.arrived, &Message{Kind: kind, Part: Part{Name: u.Name}, Index: index})
	}
	if m.closing&^u.arrived&(1<<self) != 0 {
		u.add(self, &Part{Closed: Claim{m.cfg.Rank, "closed"}})
	}
	age := now - u.since
	switch {
	case u.expired:
	case u.doomed() || (m.expires(u) && age >= m.cfg.Timeout):
		m.expire(u, index)
	default:
		if fresh := m.closing &^ u.probed; fresh != 0 {
			u.probed |= fresh
			nudge(probe, fresh)
		}
		if m.cfg.Warning > 0 && age >= m.cfg.Warning {
			m.warn(u, index)
		}
	}
}

func (m *Machine) expire(u *use, index int) {
	if u.expired {
		return
	}
	u.expired = true
	if u.arrived&(1<<self) == 0 {
		u.add(self, &Part{Absent: listRanks(m.cfg.Rank), Absentees: 1})
		u.mine = true
		m.Excused = append(m.Excused, u.Name)
	}
	m.sendDown(^u.arrived, &Message{Kind: expire, Part: Part{Name: u.Name}, Index: index})
}

// warn has the use logged here and on the ranks below that wait for it. A subtree that is missing logs its own
// absentees, which this rank cannot tell apart.
func (m *Machine) warn(u *use, index int) {
	if u.warned || u.arrived == m.all {
		return
	}
	u.warned = true
	missing := m.missing(u)
	m.Stalls = append(m.Stalls, Stall{u.Name, missing})
	m.sendDown(u.arrived, &Message{Kind: notice, Part: Part{Name: u.Name, Call: Claim{Text: missing}}})
	for i, s := range m.sources {
		if s.size() > 1 {
			m.sendDown(1<<i&^u.arrived, &Message{Kind: report, Part: Part{Name: u.Name}, Index: index})
		}
	}
}

func (m *Machine) missing(u *use) string {
	var ranks []string
	for i, s := range m.sources {
		switch {
		case u.arrived&(1<<i) != 0:
		case s.size() == 1:
			ranks = append(ranks, fmt.Sprintf("rank %d", s.first))
		default:
			ranks = append(ranks, fmt.Sprintf("some of ranks %d to %d", s.first, s.end-1))
		}
	}
	return strings.Join(ranks, ", ")
}

// nudged handles the parent's demand about a use that lacked this subtree when it was sent.
func (m *Machine) nudged(now time.Duration, msg *Message) error {
	if m.joined == m.all {
		return nil // the parent is about to learn that it can stand in for this subtree
	}
	passed := 0
	if q := m.names[msg.Name]; q != nil {
		passed = q.passed
	}
	if msg.Index > passed {
		return fmt.Errorf("rank %d asked about use %d of %q, and this rank has passed %d", m.parent, msg.Index, msg.Name, passed)
	}
	if msg.Index < passed {
		return nil // the part is on its way
	}
	q := m.queue(msg.Name)
	u := q.open(now, msg.Name, passed)
	m.standIn(u)
	m.press(now, u, passed)
	if msg.Kind == expire {
		m.expire(u, passed)
	} else if msg.Kind == report && !u.expired {
		m.warn(u, passed)
	}
	m.advance(now, q)
	return nil
}
