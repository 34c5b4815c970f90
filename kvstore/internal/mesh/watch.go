package mesh

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/kvstore/internal/protocol"
)

// silence is how long a peer that this rank waits for has sent nothing, though it has been pinged.
type silence struct {
	heard          int64 // the link's count, at the last tick
	lasted         time.Duration
	pinged, warned bool
}

// shortestTimeout keeps a small Limits.Timeout, which is meant for rounds, from taking a busy rank for a stopped one.
const shortestTimeout = time.Second

// watch notices a rank that has stopped while this one waits for it. A slow updater is no stall, since its rank still
// answers. While nothing is awaited, nothing is sent.
func (m *Mesh) watch() {
	// It counts ticks, and not time, so a peer is not blamed for the time for which this process was stopped.
	ticker := time.NewTicker(m.cfg.Limits.Period())
	defer ticker.Stop()
	for {
		select {
		case <-m.closed:
			return
		case <-ticker.C:
		}
		if err := m.tick(); err != nil {
			m.cfg.Group.Abort(err)
			return
		}
	}
}

// tick returns an error if some rank has been silent for too long.
func (m *Mesh) tick() error {
	limits, awaited := m.cfg.Limits, m.awaited()
	var overdue *link
	for l := range m.eachLink {
		s, heard := &l.silence, l.heard.Load()
		switch {
		case heard != s.heard || !awaited[l.peer] || l.hasFailed():
			*s = silence{heard: heard}
		case !s.pinged:
			s.pinged = true
			l.post(&protocol.Ping{})
		default:
			s.lasted += limits.Period()
		}
		if limits.Warning > 0 && s.lasted >= limits.Warning && !s.warned {
			s.warned = true
			m.SpreadStall(fmt.Sprintf("stall: rank %d of a kvstore does not answer", l.peer))
			// A logger may block, so nothing waits for it.
			go m.cfg.Logger.Warn("stall: a rank of a kvstore does not answer",
				zap.Int("rank", m.cfg.Rank), zap.String("missing", fmt.Sprint("rank ", l.peer)), zap.Duration("for", limits.Warning))
		}
		if limits.Timeout > 0 && s.lasted >= max(limits.Timeout, shortestTimeout) {
			overdue = l
		}
	}
	if overdue == nil {
		return nil
	}
	// A peer cannot answer before the hub has introduced this rank to it.
	if hub := m.links[m.hub].Load(); hub != nil && overdue.heard.Load() == 0 && hub.silence.lasted > 0 {
		overdue = hub
	}
	silent := backend.Lost(overdue.peer, errors.New("it does not answer"))
	return fmt.Errorf("%w: the kvstore has waited %v for %w", agree.ErrStalled, max(limits.Timeout, shortestTimeout), silent)
}

// awaited tells, for each rank, whether this one waits for it. It links to those for which its server waits.
func (m *Mesh) awaited() []bool {
	awaited := make([]bool, len(m.links))
	for _, rank := range m.cfg.Server.Awaited() {
		if rank != m.cfg.Rank {
			awaited[rank] = true
			m.reach(rank)
		}
	}
	for l := range m.eachLink {
		awaited[l.peer] = awaited[l.peer] || l.isBusy()
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.isHub() && slices.Contains(m.finished, true) { // The servers cannot leave until the other workers have finished too.
		for worker := range m.cfg.Workers {
			awaited[worker] = awaited[worker] || !m.finished[worker]
		}
	}
	awaited[m.hub] = m.lingering || slices.Contains(awaited, true)
	return awaited
}
