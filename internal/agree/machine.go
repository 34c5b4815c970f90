package agree

import (
	"fmt"
	"sort"
	"time"
)

// machine matches one rank's calls with those of the other ranks of a tree.
//
// Its events are this rank's own (machinecalls.go), a neighbour's message (receive), the passing of time (tick), and at
// the root the wish for a batch (release). After each, the shell acts on the output and clears it.
//
// Invariants:
//   - Only the first use of a name that has not been passed up is expired, probed or reported. So each source has given
//     parts to a prefix of the uses, and its next part belongs to the first use that lacks one.
//   - A use is dropped when its decision passes, so all ranks drop uses in one order.
//   - A rank says that it has joined or closed only after it has offered all its calls.
type machine[T any] struct {
	output[T]
	place
	limits Limits
	// streams says that a use's wait counts from when the last use of its name was matched. The receives of a pipeline are
	// pushed far ahead, and are not stalled while those before them arrive.
	streams bool

	names    nameTable[T]
	openUses int
	closing  set // the sources that hold a rank that makes no more calls
	joined   set // the sources whose ranks have all joined

	ready priorityQueue[nameState[T]] // at the root: an entry for each use that is complete and undecided
	batch []Decision[T]               // the decisions since the last end of a batch

	sinceTransfer time.Duration // since this rank has had one, or has heard that one moves
	ownCalls[T]
}

// use is an undecided use, with the parts that this rank has of it.
type use[T any] struct {
	Part
	call    *Call[T] // this rank's, once its part is in
	arrived set
	probed  set

	// age starts at the first tick after the use was opened, so that opening one reads no clock.
	age     time.Duration
	ticked  bool
	expired bool
	warned  bool
	// noticed is the Unix time, in nanoseconds, by which a status has found that it had begun, or 0.
	noticed int64
}

// output is what a machine asks its shell to do.
type output[T any] struct {
	send       []envelope
	batches    [][]Decision[T]
	stalls     []stallNotice // to log
	introduced []int         // ranks that want to form a pair with this one
}

// clearOutput empties the output once the shell has acted on it.
func (o *output[T]) clearOutput() {
	clear(o.send)
	clear(o.batches)
	o.send, o.batches, o.stalls, o.introduced = o.send[:0], o.batches[:0], nil, nil
}

func newMachine[T any](p place, limits Limits) *machine[T] {
	return &machine[T]{place: p, limits: limits, names: newNameTable[T]()}
}

// receive takes a message from a neighbour. An error means that the neighbour has broken the protocol.
func (m *machine[T]) receive(from int, msg *message) error {
	defer m.catchUp()
	if intro, ok := msg.signal.(introduction); ok {
		return m.introduce(intro)
	}
	if from == parent {
		return m.receiveFromParent(msg)
	}
	switch msg.signal.(type) {
	case nil:
		m.addPart(m.names.findOrAdd(msg.name), from, &msg.part, nil)
	case closingNotice:
		m.noteClosing(from)
	default:
		return m.outOfTurn(from, msg)
	}
	return nil
}

func (m *machine[T]) receiveFromParent(msg *message) error {
	switch s := msg.signal.(type) {
	case nil:
		m.decide(msg.name, m.names.find(msg.name), &msg.part)
	case endOfBatch:
		m.endBatch()
	case stallNotice:
		m.passOnStall(s)
	case demand:
		return m.answerDemand(s)
	default:
		return m.outOfTurn(parent, msg)
	}
	return nil
}

func (m *machine[T]) outOfTurn(from int, msg *message) error {
	return fmt.Errorf("rank %d sent %T out of turn", m.neighbours[from], msg.signal)
}

// introduce takes an introduction one link nearer to the rank that it is for.
func (m *machine[T]) introduce(intro introduction) error {
	next := m.towards(intro.to)
	switch {
	case intro.to == m.rank:
		m.introduced = append(m.introduced, intro.from)
	case m.neighbours[next] == nobody:
		return fmt.Errorf("rank %d asks for rank %d, which does not exist", intro.from, intro.to)
	default:
		m.signal(setOf(next), intro)
	}
	return nil
}

// openUse returns the use at an index, which may be one past the last.
func (m *machine[T]) openUse(name *nameState[T], index int) *use[T] {
	if index == len(name.uses) {
		if index == 0 {
			name.uses = name.firstUse[:0]
		}
		name.uses = append(name.uses, use[T]{})
		m.openUses++
		if name.slot == noSlot {
			m.names.noteUse(name)
		}
	}
	return &name.uses[index]
}

// addPart gives a source's part to the first use that lacks one. call is nil unless the part is this rank's.
func (m *machine[T]) addPart(name *nameState[T], source int, p *Part, call *Call[T]) {
	index := 0
	if len(name.uses) > 0 && name.uses[0].arrived.has(source) {
		index = sort.Search(len(name.uses), func(i int) bool { return !name.uses[i].arrived.has(source) })
	}
	u := m.openUse(name, index)
	u.add(source, p)
	if call != nil {
		u.call = call
	}
	if name.text == JoinName && !p.doomed() {
		m.joined |= setOf(source)
		m.advanceAll()
	} else {
		m.advance(name)
	}
}

func (u *use[T]) add(source int, p *Part) {
	if u.arrived == 0 {
		u.Part = *p
	} else {
		u.merge(p)
	}
	u.arrived |= setOf(source)
}

func (m *machine[T]) noteClosing(source int) {
	if m.closing == 0 && !m.isRoot() {
		m.signal(setOf(parent), closingNotice{})
	}
	m.closing |= setOf(source)
	m.advanceAll()
}

// advanceAll leaves a join for last, since the parent stands in for this subtree from the moment it has that.
func (m *machine[T]) advanceAll() {
	for _, name := range m.names.open() {
		if name.text != JoinName {
			m.advance(name)
		}
	}
	if join := m.names.find(JoinName); join != nil {
		m.advance(join)
	}
}

// advance passes up the uses of one name that are complete, and pursues the first that is not.
func (m *machine[T]) advance(name *nameState[T]) {
	for ; name.passed < len(name.uses); name.passed++ {
		u := &name.uses[name.passed]
		m.standIn(u)
		if u.arrived != m.allSources() {
			m.pursueMissing(name)
		}
		switch {
		case u.arrived != m.allSources():
			return
		case m.isRoot():
			m.makeReady(name)
		default:
			m.sendPart(setOf(parent), name.text, &u.Part, name.slot != noSlot)
		}
		if next := name.passed + 1; m.streams && !u.expired && next < len(name.uses) {
			name.uses[next].age, name.uses[next].ticked = 0, false
		}
	}
}

// standIn adds the parts of the sources that have joined.
func (m *machine[T]) standIn(u *use[T]) {
	for lacking := m.joined &^ u.arrived; lacking != 0; lacking = lacking.withoutLowest() {
		source := lacking.lowest()
		u.add(source, &Part{Terms: Terms{Joined: m.sources[source].size()}})
	}
}

// children returns the neighbours that lead to some sources.
func (m *machine[T]) children(sources set) set { return sources & m.allSources() &^ setOf(self) }

func (m *machine[T]) sendPart(to set, name string, p *Part, repeats bool) {
	if to != 0 {
		m.send = append(m.send, envelope{message{name: name, part: *p}, to, repeats})
	}
}

func (m *machine[T]) signal(to set, s signal) {
	if to != 0 {
		m.send = append(m.send, envelope{message: message{signal: s}, to: to})
	}
}
