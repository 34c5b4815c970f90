package mesh

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/base/sentinel"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/kvstore/internal/protocol"
)

var (
	// ErrFinished is why a worker that has closed in order makes no more requests.
	ErrFinished = sentinel.New("kvstore.errFinished", "it closed its kvstore")
	// errGoodbye is the cause with which a rank leaves in order, and so is not dead.
	errGoodbye = sentinel.New("kvstore.errGoodbye", "it left the kvstore")
)

// Server is this rank's server. Its methods must not block.
type Server interface {
	Serve(r Incoming)
	// Depart says that a rank makes no more requests.
	Depart(rank int, cause error)
	// EndRounds says that some worker takes part in no round after last.
	EndRounds(last int, cause error)
	// Awaited returns the ranks whose requests it waits for.
	Awaited() []int
}

// Config sets a mesh up.
type Config struct {
	// Group is for the mesh alone, which closes it. It is nil if there is no other rank.
	Group *collective.Group
	Rank  int
	// Workers counts the first ranks, which work.
	Workers int
	// Servers are the ranks that serve others. The first is the hub. If there are none, rank 0 is.
	Servers []int
	Server  Server

	Limits agree.Limits
	Logger *zap.Logger
	// Flight is the group's place in the flight recorder, or nil.
	Flight *flight.GroupRecorder
	// Broken is told once if the group is aborted, or closed on this rank.
	Broken func(cause error)
}

// Mesh is one rank's end of the links.
type Mesh struct {
	cfg        Config
	hub        int
	links      []atomic.Pointer[link] // by peer; set under mu
	goroutines sync.WaitGroup
	closed     chan struct{}

	mu     sync.Mutex
	broken error // once it is set, a new link fails with it
	news
	stallRelay flight.Relay
}

// Start links this rank to the hub. All ranks call it.
func Start(cfg Config) *Mesh {
	m := &Mesh{cfg: cfg, closed: make(chan struct{})}
	if cfg.Group == nil {
		return m
	}
	if len(cfg.Servers) > 0 {
		m.hub = cfg.Servers[0]
	}
	m.links = make([]atomic.Pointer[link], cfg.Group.Size())
	m.news = newNews(cfg.Group.Size())

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.isHub() {
		m.linkAllLocked()
	} else {
		m.linkLocked(m.hub)
	}
	if cfg.Limits.Period() > 0 {
		m.goroutines.Go(m.watch)
	}
	return m
}

func (m *Mesh) isHub() bool { return m.cfg.Rank == m.hub }

// Send sends a call to its server, which may be this rank.
func (m *Mesh) Send(c *Outgoing) {
	if c.Server == m.cfg.Rank {
		m.cfg.Server.Serve(Incoming{Rank: c.Server, Priority: c.Priority, Ask: c.Ask, Size: len(c.Body), Body: c.Body, own: c})
	} else {
		m.reach(c.Server).call(c)
	}
}

// reach returns the link to a peer. If that is new, the peer is told to make its end too.
func (m *Mesh) reach(peer int) *link {
	if l := m.links[peer].Load(); l != nil {
		return l
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.links[peer].Load() == nil {
		m.linkLocked(m.hub).post(&protocol.Introduction{From: m.cfg.Rank, To: peer})
	}
	return m.linkLocked(peer)
}

// linkLocked returns this rank's end of the link to a peer, and starts it if it is new.
func (m *Mesh) linkLocked(peer int) *link {
	if l := m.links[peer].Load(); l != nil {
		return l
	}
	l := newLink(m, peer)
	l.failure = m.broken
	m.links[peer].Store(l)
	if m.broken != nil {
		close(l.written)
		return l
	}
	m.goroutines.Go(l.write)
	m.goroutines.Go(l.read)
	return l
}

func (m *Mesh) linkAllLocked() {
	for peer := range m.links {
		if peer != m.cfg.Rank && m.broken == nil {
			m.linkLocked(peer)
		}
	}
}

// eachLink yields the links that have been made.
func (m *Mesh) eachLink(yield func(*link) bool) {
	for peer := range m.links {
		l := m.links[peer].Load()
		if l != nil && !yield(l) {
			return
		}
	}
}

// Flush waits until all that has been posted has gone, or ctx ends. Nothing can be sent afterwards.
func (m *Mesh) Flush(ctx context.Context) error {
	for l := range m.eachLink {
		l.leave()
	}
	for l := range m.eachLink {
		l.leave() // in case it is new since the first pass
		select {
		case <-l.written:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Close closes the group, fails the calls that are open, and waits for the goroutines. cause is nil for an orderly end, after
// which the others do not count this rank as dead.
func (m *Mesh) Close(cause error) error {
	if m.cfg.Group == nil {
		return nil
	}
	cause = cmp.Or(cause, errGoodbye)
	m.breakDown(backend.Lost(m.cfg.Rank, cause))
	err := m.cfg.Group.CloseWithError(cause)
	close(m.closed)
	m.goroutines.Wait()
	return err
}

// breakDown notes that no other rank can be reached any more.
func (m *Mesh) breakDown(cause error) {
	m.mu.Lock()
	isFirst := m.broken == nil
	m.broken = cmp.Or(m.broken, cause)
	m.mu.Unlock()
	if !isFirst {
		return
	}
	for peer := range m.links {
		if peer != m.cfg.Rank {
			m.cfg.Server.Depart(peer, cause)
		}
	}
	m.cfg.Broken(cause)
}
