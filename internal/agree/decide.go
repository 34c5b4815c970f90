package agree

// Decision is a use on which all ranks have agreed.
type Decision[T any] struct {
	Name string
	Part
	// Call is this rank's. It is nil if the rank stands in, or has closed without making it.
	Call *Call[T]
}

// makeReady queues the use of a name that has just become complete at the root.
func (m *machine[T]) makeReady(name *nameState[T]) {
	u := &name.uses[name.passed]
	if name.passed > 0 {
		// A use must not overtake an earlier one of its name.
		u.Priority = min(u.Priority, name.uses[name.passed-1].Priority)
	}
	m.ready.push(name, u.Priority)
}

// release has the root decide a batch of complete uses: the most urgent, up to limit bytes but at least one. The shell
// calls it when the last batch has been carried out, so uses that become complete meanwhile travel together.
func (m *machine[T]) release(limit int) {
	for size := 0; !m.ready.empty(); m.ready.drop() {
		name := m.ready.peek()
		p := &name.uses[0].Part
		if len(m.batch) > 0 && p.Bytes > limit-size {
			break
		}
		size += p.Bytes
		m.decide(name.text, name, p)
	}
	if len(m.batch) > 0 {
		m.endBatch()
	}
}

// decide takes the decision about the oldest use of a name, and passes it down. A rank for which an ancestor has stood in
// hears of a use only now, and name may then be nil.
func (m *machine[T]) decide(text string, name *nameState[T], p *Part) {
	m.sendPart(m.children(m.allSources()), text, p, name != nil && name.slot != noSlot)
	m.batch = append(m.batch, Decision[T]{Name: text, Part: *p})
	joinSucceeds := text == JoinName && p.trouble == nil
	if name != nil && name.passed > 0 {
		m.batch[len(m.batch)-1].Call = m.dropOldestUse(name)
	}
	if joinSucceeds {
		m.endJoin()
	}
}

func (m *machine[T]) dropOldestUse(name *nameState[T]) *Call[T] {
	c := name.uses[0].call
	if c != nil && c.counted {
		m.undecided--
	}
	name.uses[0] = use[T]{}
	name.uses = name.uses[1:]
	name.passed--
	m.openUses--
	if len(name.uses) == 0 {
		name.uses = nil
		name.firstUse[0].call = nil // append has left a copy there, if it has moved the uses elsewhere
		m.names.dropIfIdle(name)
	}
	return c
}

func (m *machine[T]) endBatch() {
	m.signal(m.children(m.allSources()), endOfBatch{})
	m.batches = append(m.batches, m.batch)
	m.batch = nil
}

// reuse gives the machine back the memory of a batch.
func (m *machine[T]) reuse(batch []Decision[T]) {
	if len(m.batch) == 0 && cap(batch) > cap(m.batch) {
		clear(batch)
		m.batch = batch[:0]
	}
}
