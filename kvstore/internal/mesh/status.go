package mesh

// Broken returns why no other rank can be reached any more, or nil.
func (m *Mesh) Broken() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.broken
}

// Unanswered yields each other rank that has yet to answer a request of this one, with the number of the oldest.
func (m *Mesh) Unanswered(yield func(server, request int) bool) {
	for l := range m.eachLink {
		if request, ok := l.oldestRequest(); ok && !yield(l.peer, request) {
			return
		}
	}
}

func (l *link) oldestRequest() (oldest int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	oldest = l.lastID
	for id := range l.calls {
		oldest = min(oldest, id)
	}
	return oldest, len(l.calls) > 0
}
