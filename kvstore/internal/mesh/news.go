package mesh

import (
	"errors"
	"fmt"
	"math"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/kvstore/internal/protocol"
)

// news is what a rank has heard and told of the ranks' leaving. It is under the mesh's lock.
type news struct {
	dead     []bool // by rank
	finished []bool
	// lastRound is the lowest that the hub has passed on. A higher one would tell the servers nothing.
	lastRound int

	told      []protocol.Message // by this rank, to be told again if the hub dies
	lingering bool               // this rank is closing, and may be waiting for news
	hubLeft   bool
}

func newNews(ranks int) news {
	return news{dead: make([]bool, ranks), finished: make([]bool, ranks), lastRound: math.MaxInt}
}

// EndRounds tells all servers that this worker takes part in no round after last.
func (m *Mesh) EndRounds(last int, cause error) {
	m.announce(&protocol.LastRound{Serial: last, Cause: encode(cause)})
	m.cfg.Server.EndRounds(last, cause)
}

// Finish tells all servers that this rank makes no more requests.
func (m *Mesh) Finish() {
	m.mu.Lock()
	m.lingering = true
	m.mu.Unlock()
	if m.cfg.Rank < m.cfg.Workers {
		m.announce(&protocol.Finished{Rank: m.cfg.Rank})
		m.cfg.Server.Depart(m.cfg.Rank, backend.Lost(m.cfg.Rank, ErrFinished))
	}
}

func (m *Mesh) announce(message protocol.Message) {
	if m.cfg.Group == nil || len(m.cfg.Servers) == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.told = append(m.told, message)
	if m.isHub() || m.hubLeft {
		m.tellServersLocked(message)
	} else {
		m.linkLocked(m.hub).post(message)
	}
}

func (m *Mesh) tellServersLocked(message protocol.Message) {
	switch news := message.(type) {
	case *protocol.Finished:
		m.finished[news.Rank] = true
	case *protocol.LastRound:
		if news.Serial >= m.lastRound {
			return
		}
		m.lastRound = news.Serial
	}
	for _, server := range m.cfg.Servers {
		if server != m.cfg.Rank {
			m.linkLocked(server).post(message)
		}
	}
}

// receiveNews takes the messages that belong to no request.
func (m *Mesh) receiveNews(from int, message protocol.Message) error {
	isRank := func(rank int) bool { return rank < len(m.links) }
	switch news := message.(type) {
	case *protocol.Introduction:
		isToPassOn, isForUs := m.isHub() && news.To != m.cfg.Rank, !m.isHub() && news.To == m.cfg.Rank
		if isRank(news.From) && isRank(news.To) && news.From != m.cfg.Rank && (isToPassOn || isForUs) {
			m.introduce(news)
			return nil
		}
	case *protocol.LastRound:
		m.passOn(news)
		m.cfg.Server.EndRounds(news.Serial, decode(news.Cause))
		return nil
	case *protocol.Finished:
		if isRank(news.Rank) {
			m.passOn(news) // before the hub's own server lets it leave
			m.cfg.Server.Depart(news.Rank, backend.Lost(news.Rank, ErrFinished))
			return nil
		}
	case *protocol.Stall:
		m.SpreadStall(news.Reason)
		return nil
	case *protocol.Loss:
		if isRank(news.Rank) && news.Rank != m.cfg.Rank {
			cause := decode(news.Cause)
			m.recordEnd(cause)
			m.noteEnd(news.Rank, cause)
			m.cfg.Server.Depart(news.Rank, cause)
			return nil
		}
	}
	return fmt.Errorf("rank %d sent %T out of turn: %w", from, message, wire.ErrMalformed)
}

func (m *Mesh) introduce(intro *protocol.Introduction) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.isHub() {
		m.linkLocked(intro.To).post(intro)
	} else {
		m.linkLocked(intro.From)
	}
}

func (m *Mesh) passOn(message protocol.Message) {
	if m.isHub() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.tellServersLocked(message)
	}
}

// isLossOfPeer tells the loss of another rank from an abort, and from this rank's own leaving.
func (m *Mesh) isLossOfPeer(blame backend.Blame) bool { return blame.Lost && blame.Rank != m.cfg.Rank }

func (m *Mesh) isDeathOfPeer(cause error) bool {
	return m.isLossOfPeer(backend.BlameOf(cause)) && !errors.Is(cause, errGoodbye)
}

// noteEnd finds out who is dead from the cause with which a peer's link has failed.
func (m *Mesh) noteEnd(peer int, cause error) {
	died, blame := m.isDeathOfPeer(cause), backend.BlameOf(cause)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dead[peer] = m.dead[peer] || died
	// An abort that a loss has caused can come before the news of the loss itself.
	if lost := blame.LostRank; blame.Aborted && lost >= 0 && lost < len(m.dead) && lost != m.cfg.Rank {
		m.dead[lost] = true
	}
}

// linkEnded draws the consequences of the end of a link, once its calls have ended.
func (m *Mesh) linkEnded(peer int, cause error) {
	if !m.isLossOfPeer(backend.BlameOf(cause)) {
		m.breakDown(cause)
		return
	}
	died := m.isDeathOfPeer(cause)
	if m.isHub() && died {
		loss := &protocol.Loss{Rank: peer, Cause: encode(cause)}
		for l := range m.eachLink {
			l.post(loss)
		}
	}
	if peer == m.hub {
		m.doWithoutHub(died)
	}
	m.cfg.Server.Depart(peer, cause)
}

// doWithoutHub makes up for what a hub that has died may not have passed on. One that has left in order has passed on all.
func (m *Mesh) doWithoutHub(died bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hubLeft = true
	if died {
		m.linkAllLocked()
		for _, message := range m.told {
			m.tellServersLocked(message)
		}
	}
}

// Dead lists the ranks that are known to be gone without having closed the store. If the hub has left, it links this rank
// to all others, so that a later call knows of their deaths.
func (m *Mesh) Dead() (ranks []int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hubLeft { // Nobody else tells of deaths now.
		m.linkAllLocked()
	}
	for rank, dead := range m.dead {
		if dead {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}
