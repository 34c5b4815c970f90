package agree

import "math"

// JoinName is the name of the use by which a rank says that it stands in for every use that it has not made, until all
// ranks have said so. No call may have it.
const JoinName = InternalMark + "join"

// ownCalls is the side of a machine that faces its own rank. Calls get their turns in any order, but those of one name
// must be offered in the order in which they were made.
type ownCalls[T any] struct {
	undecided int // calls that are counted
	unoffered int // those of them whose parts are not in
	// unblocked are names whose first unoffered call has had a part put in, so that the next may be offered.
	unblocked []*nameState[T]

	joinStage  stage
	closeStage stage
}

// stage is how far a rank is with its join, or with its closing.
type stage uint8

const (
	notAsked stage = iota
	waitsForCalls
	announced
)

// begin returns the next call of a name. If the other ranks have given up on it, it is the one that they failed, so that
// a rank that comes late does not slip a step.
func (m *machine[T]) begin(text string) *Call[T] {
	name := m.names.findOrAdd(text)
	if c := name.missed.pop(); c != nil {
		m.names.dropIfIdle(name)
		return c
	}
	c := name.spare.pop()
	if c == nil {
		c = &Call[T]{name: name}
	}
	c.counted = true
	name.unoffered.push(c)
	m.undecided++
	m.unoffered++
	return c
}

func (m *machine[T]) hasMissed(text string) bool {
	name := m.names.find(text)
	return name != nil && name.missed.len > 0
}

// offer takes a call that has had its turn, and so has its part.
func (m *machine[T]) offer(c *Call[T]) {
	if !c.putIn {
		m.offerInOrder(c.name)
		m.catchUp()
	}
}

func (m *machine[T]) offerInOrder(name *nameState[T]) {
	for name.unoffered.first != nil && name.unoffered.first.hadTurn {
		c := name.unoffered.pop()
		m.unoffered--
		m.addPart(name, self, &c.part, c)
	}
}

// putIn notes that a part has been put in for this rank, and returns the call that it replaces. A join has no call.
func (m *machine[T]) putIn(name *nameState[T]) *Call[T] {
	if name.text == JoinName {
		m.joinStage = announced
		return nil
	}
	c := name.unoffered.pop()
	if c != nil {
		m.unoffered--
		m.unblocked = append(m.unblocked, name)
	} else {
		c = &Call[T]{name: name}
		name.missed.push(c)
	}
	c.putIn = true
	return c
}

// join has this rank stand in for the others' uses, after its calls so far. It must begin no more unless the join
// succeeds. After one that has failed it still stands in, and its earlier calls are still decided.
func (m *machine[T]) join() {
	m.joinStage = max(m.joinStage, waitsForCalls)
	m.catchUp()
}

// closeOwnCalls says that this rank begins no more calls. The uses that lack it fail.
func (m *machine[T]) closeOwnCalls() {
	m.closeStage = max(m.closeStage, waitsForCalls)
	m.catchUp()
}

// catchUp ends each event. It does what the event has made possible, but could not do in the middle of a name's uses.
func (m *machine[T]) catchUp() {
	for {
		switch {
		case len(m.unblocked) > 0:
			name := m.unblocked[0]
			m.unblocked = m.unblocked[1:]
			m.offerInOrder(name)
		case m.unoffered > 0:
			return
		case m.joinStage == waitsForCalls:
			m.joinStage = announced
			// With the lowest priority, the join is decided after every use that it stands in for.
			terms := Terms{Signature: claim(m.rank, Signature("join")), Priority: math.MinInt}
			m.addPart(m.names.findOrAdd(JoinName), self, &Part{Terms: terms, Last: m.rank}, nil)
		case m.closeStage == waitsForCalls:
			m.closeStage = announced
			m.noteClosing(self)
		default:
			return
		}
	}
}

// endJoin lets the next call of each name be a new use. A use that gave up on this rank before it joined is one that it
// was never going to make.
func (m *machine[T]) endJoin() {
	m.joined, m.joinStage = 0, notAsked
	for _, name := range m.names.byText {
		name.missed = callList[T]{}
		m.names.dropIfIdle(name)
	}
}

// abandon removes and returns every call that the shell has not been given in a batch. The missed calls can still be
// begun, to get their errors.
func (m *machine[T]) abandon() (calls []*Call[T]) {
	keep := func(c *Call[T]) {
		if c != nil {
			calls = append(calls, c)
		}
	}
	for _, batch := range append(m.batches, m.batch) {
		for i := range batch {
			keep(batch[i].Call)
		}
	}
	for _, name := range m.names.open() {
		for i := range name.uses {
			keep(name.uses[i].call)
		}
		for name.unoffered.len > 0 {
			keep(name.unoffered.pop())
		}
		name.uses, name.passed = nil, 0
	}
	m.output, m.ownCalls = output[T]{}, ownCalls[T]{}
	m.batch, m.ready, m.openUses = nil, priorityQueue[nameState[T]]{}, 0
	return calls
}

// undecidedNames returns the names for which Close has to wait.
func (m *machine[T]) undecidedNames() (names []string) {
	for _, name := range m.names.open() {
		waits := name.unoffered.len > 0
		for i := range name.uses {
			c := name.uses[i].call
			waits = waits || (c != nil && c.counted)
		}
		if waits {
			names = append(names, name.text)
		}
	}
	return names
}
