package mesh

import (
	"errors"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/kvstore/internal/protocol"
)

// SpreadStall has all ranks of the store write flight records, if this one writes any. A dedicated server has no other way to
// hear that the workers have stalled. It does not block.
func (m *Mesh) SpreadStall(reason string) {
	if !m.cfg.Flight.Writes() {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.broken != nil || !m.stallRelay.Admit(m.cfg.Limits.Warning) {
		return
	}
	m.cfg.Flight.WriteWarning(reason)
	// Every rank has a link to the hub. The other links still carry the news if it is the hub that has stopped.
	for l := range m.eachLink {
		l.post(&protocol.Stall{Reason: reason})
	}
}

// recordEnd writes a flight record for the end of a link, unless one of its ranks has left in good order. It comes before the
// calls on the link fail, and the server gives its rounds up.
func (m *Mesh) recordEnd(cause error) {
	if !m.cfg.Flight.Writes() {
		return
	}
	isOrderly := errors.Is(cause, errGoodbye) || errors.Is(cause, flight.ErrGroupClosed)
	if !isOrderly || backend.BlameOf(cause).Aborted {
		m.cfg.Flight.WriteFailure(cause)
	}
}

// MayOweAnswer is false for a server that has answered all of this rank's requests.
func (m *Mesh) MayOweAnswer(server int) bool {
	if server == m.cfg.Rank {
		return true
	}
	l := m.links[server].Load()
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.calls) > 0
}
