package match

import (
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"sort"
	"time"
)

// Config describes one rank's machine. A duration that is not positive means never.
type Config struct {
	Rank, Size, Fanout int
	Warning, Timeout   time.Duration
}

// Machine is one rank's state. Times are measured from any fixed moment.
//
// Invariants:
//   - A name's uses are in order, and the ones passed up come first. Each source has given parts to a prefix of them.
//   - Only the first use that has not been passed up is expired, probed or reported, which preserves that.
//   - A use leaves the queue when its decision passes, so all ranks drop uses in one order.
type Machine struct {
	Output
	cfg Config
	place
	all     uint32 // a bit for each source
	closing uint32 // the sources that hold a rank that makes no more uses
	joined  uint32 // the sources whose ranks have all joined
	names   map[string]*queue
	spares  Spares[queue]
	ready   []Part     // at the root: complete, and not yet released
	batch   []Decision // elsewhere: the batch that is coming down
}

type queue struct {
	uses   []use
	passed int
	first  [1]use // the usual memory of uses
}

type use struct {
	Part
	since           time.Duration
	arrived, probed uint32
	mine            bool
	expired, warned bool
}

const self = 0

// New returns the machine of one rank.
func New(cfg Config) *Machine {
	p := locate(cfg.Rank, cfg.Size, cfg.Fanout)
	return &Machine{cfg: cfg, place: p, all: 1<<len(p.sources) - 1, names: map[string]*queue{}}
}

// Peers returns the ranks that this one exchanges messages with.
func (m *Machine) Peers() (ranks []int) {
	if m.parent >= 0 {
		ranks = append(ranks, m.parent)
	}
	for _, child := range m.sources[1:] {
		ranks = append(ranks, child.first)
	}
	return ranks
}

// Idle tells whether no use is open.
func (m *Machine) Idle() bool { return len(m.names) == 0 }

// Offer takes this rank's part of its next use of a name.
func (m *Machine) Offer(now time.Duration, p *Part) { m.arrive(now, self, p) }

// Close says that this rank offers nothing more. The uses that lack it fail.
func (m *Machine) Close(now time.Duration) { m.noteClosing(now, self) }

// Receive takes a message from a peer. An error means that the peer has broken the protocol.
func (m *Machine) Receive(now time.Duration, from int, msg *Message) error {
	source := slices.IndexFunc(m.sources, func(s span) bool { return s.first == from })
	switch up, down := source > self, from == m.parent; {
	case up && msg.Kind == offer:
		m.arrive(now, source, &msg.Part)
	case up && msg.Kind == closing:
		m.noteClosing(now, source)
	case down && (msg.Kind == decide || msg.Kind == endBatch):
		m.decide(msg)
	case down && msg.Kind == notice:
		m.Stalls = append(m.Stalls, Stall{msg.Name, msg.Call.Text})
		m.sendDown(m.all, msg)
	case down && (msg.Kind == probe || msg.Kind == report || msg.Kind == expire):
		return m.nudged(now, msg)
	default:
		return fmt.Errorf("rank %d sent a message of kind %d out of turn", from, msg.Kind)
	}
	return nil
}

func (m *Machine) queue(name string) *queue {
	q := m.names[name]
	if q == nil {
		q = m.spares.Get()
		q.uses = q.first[:0]
		m.names[name] = q
	}
	return q
}

func (q *queue) open(now time.Duration, name string, i int) *use {
	if i == len(q.uses) {
		q.uses = append(q.uses, use{Part: Part{Name: name}, since: now})
	}
	return &q.uses[i]
}

func (m *Machine) arrive(now time.Duration, source int, p *Part) {
	q := m.queue(p.Name)
	i := sort.Search(len(q.uses), func(i int) bool { return q.uses[i].arrived&(1<<source) == 0 })
	u := q.open(now, p.Name, i)
	u.add(source, p)
	u.mine = u.mine || source == self
	if p.Name == JoinName && !p.doomed() {
		m.joined |= 1 << source
		m.advanceAll(now)
	} else {
		m.advance(now, q)
	}
}

func (u *use) add(source int, p *Part) {
	u.merge(p)
	u.arrived |= 1 << source
}

func (m *Machine) noteClosing(now time.Duration, source int) {
	if m.closing == 0 && m.parent >= 0 {
		m.Send = append(m.Send, Envelope{m.parent, Message{Kind: closing}})
	}
	m.closing |= 1 << source
	m.advanceAll(now)
}

// advanceAll leaves a join for last, since the parent stands in for this subtree from the moment it has that.
func (m *Machine) advanceAll(now time.Duration) {
	for _, name := range slices.Sorted(maps.Keys(m.names)) {
		if name != JoinName {
			m.advance(now, m.names[name])
		}
	}
	if q := m.names[JoinName]; q != nil {
		m.advance(now, q)
	}
}

// advance passes up the uses of one name that are complete, and presses for the first that is not.
func (m *Machine) advance(now time.Duration, q *queue) {
	for ; q.passed < len(q.uses); q.passed++ {
		u := &q.uses[q.passed]
		if m.standIn(u); u.arrived != m.all {
			if m.press(now, u, q.passed); u.arrived != m.all {
				return
			}
		}
		if m.parent < 0 {
			m.ready = append(m.ready, u.Part)
		} else {
			m.Send = append(m.Send, Envelope{m.parent, Message{Kind: offer, Part: u.Part}})
		}
	}
}

// standIn adds the parts of the sources that have joined.
func (m *Machine) standIn(u *use) {
	for idle := m.joined &^ u.arrived; idle != 0; idle &= idle - 1 {
		source := bits.TrailingZeros32(idle)
		u.add(source, &Part{Idle: m.sources[source].size()})
	}
}

// sendDown sends msg to the children among sources.
func (m *Machine) sendDown(sources uint32, msg *Message) {
	for i, child := range m.sources {
		if i != self && sources&(1<<i) != 0 {
			m.Send = append(m.Send, Envelope{child.first, *msg})
		}
	}
}
