package match

import (
	"cmp"
	"slices"
)

// Release has the root decide a batch of complete uses: the most urgent, up to limit bytes but at least one. The shell
// calls it when the last batch has been carried out, so uses that complete meanwhile travel together.
func (m *Machine) Release(limit int) {
	if len(m.ready) == 0 {
		return
	}
	m.sortReady()
	n, size := 1, m.ready[0].Bytes
	for ; n < len(m.ready) && m.ready[n].Bytes <= limit-size; n++ {
		size += m.ready[n].Bytes
	}
	for i := range n {
		m.decide(&Message{Kind: decide, Part: m.ready[i]})
	}
	m.decide(&Message{Kind: endBatch})
	m.ready = slices.Delete(m.ready, 0, n)
}

func (m *Machine) sortReady() {
	byPriority := func(a, b Part) int { return cmp.Compare(b.Priority, a.Priority) }
	if slices.IsSortedFunc(m.ready, byPriority) {
		return
	}
	// A use must not overtake an earlier one of its name.
	ceiling := make(map[string]int, len(m.ready))
	for i := range m.ready {
		p := &m.ready[i]
		if earlier, ok := ceiling[p.Name]; ok {
			p.Priority = min(p.Priority, earlier)
		}
		ceiling[p.Name] = p.Priority
	}
	slices.SortStableFunc(m.ready, byPriority)
}

// decide takes a decision, or the end of a batch, and passes it down.
func (m *Machine) decide(msg *Message) {
	m.sendDown(m.all, msg)
	if msg.Kind == endBatch {
		m.Batches, m.batch = append(m.Batches, m.batch), m.batch[len(m.batch):]
		return
	}
	if msg.Name == JoinName {
		m.joined = 0
	}
	d := Decision{Part: msg.Part}
	if q := m.names[msg.Name]; q != nil && q.passed > 0 {
		d.Mine = q.uses[0].mine
		q.uses[0] = use{}
		if q.uses, q.passed = q.uses[1:], q.passed-1; len(q.uses) == 0 {
			delete(m.names, msg.Name)
			m.spares.Put(q)
		}
	}
	m.batch = append(m.batch, d)
}

// Clear empties the output once the shell has acted on it, and keeps its memory.
func (m *Machine) Clear() {
	if n := len(m.Batches); n > 0 && len(m.batch) == 0 {
		m.batch = m.Batches[n-1][:0]
		clear(m.Batches[n-1])
	}
	clear(m.Send)
	m.Output = Output{Send: m.Send[:0]}
}
