package kvstore

import (
	"context"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/kvstore/internal/protocol"
)

// With no updater, a PushPull on every worker is an all-reduce whose result is also stored. If each worker serves a share of
// the key, Sync mode runs it as one. That takes fewer copies than requests and answers, and no goroutines that take turns.

// The choices of a push in Sync mode.
const (
	mayAllReduce = iota
	needsServers
)

func (m syncMode) choose(p *pushCall) int {
	c := m.core
	sharesTheKey := c.cfg.Servers == 0 && c.workers > 1 && p.entry.IsSplit()
	if sharesTheKey && c.cfg.Updater == nil && p.dst != nil && !c.compresses(p.entry) {
		return mayAllReduce
	}
	return needsServers
}

func (m syncMode) deliverPush(p *pushCall, a agreement) {
	if a.choice == needsServers {
		p.send(a.round)
		return
	}
	a.transfers.add(func(ctx context.Context, g *collective.Group) error {
		return g.AllReduce(ctx, p.dst.Buffer(), p.sum, collective.Sum)
	}, func(err error) {
		if err == nil {
			p.assignResult(a.round)
			return
		}
		// The all-reduce may have succeeded on other workers, whose requests would wait for this one's.
		m.core.mesh.EndRounds(a.round-1, err)
		p.end(err)
	})
}

// assignResult gives this rank's server its share of dst. The other servers get a request too, so that the call ends only
// when all have their shares, and a later pull finds them.
func (p *pushCall) assignResult(round int) {
	e := p.entry
	ask := &protocol.Assign{Key: e.key.name, Round: round}
	requests := e.newRequests(p.priority)
	for i, sh := range e.shares {
		requests[i].Ask = ask
		if sh.server == p.core.rank {
			requests[i].Body = sh.Of(p.dst.Buffer()).Bytes()
		}
	}
	p.core.send(requests, p.end)
}
