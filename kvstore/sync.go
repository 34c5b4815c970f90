package kvstore

import (
	"context"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/kvstore/internal/protocol"
)

// syncMode has the servers add one push of each worker.
//
// There is one shortcut. With no updater, a PushPull on every worker is an all-reduce whose result is also stored. If each
// worker serves a share of the key, it runs as one, which takes fewer copies than requests and answers do.
type syncMode struct{ withServers }

func (syncMode) agreesOnPushes() bool { return true }

func (syncMode) noteUnsentPush(*pushCall) {}

func (m syncMode) routeOf(p *pushCall) route {
	c := m.core
	sharesTheKey := c.cfg.Servers == 0 && c.workers > 1 && p.entry.IsSplit()
	if sharesTheKey && c.cfg.Updater == nil && p.answerTo != noAnswer && !c.compresses(p.entry) {
		return byAllReduce
	}
	return byServers
}

func (m syncMode) deliverPush(p *pushCall, a agreement) {
	if route(a.choice) == byServers {
		p.send(a.serial)
		return
	}
	a.transfers.add(func(ctx context.Context, g *collective.Group) error {
		ctx = context.WithValue(ctx, ctxkey.RankOrder{}, true)
		return g.AllReduce(ctx, p.answer(), p.sum, collective.Sum)
	}, func(err error) {
		if err == nil {
			p.storeSum(a.serial)
			return
		}
		// The all-reduce may have succeeded on other workers, whose requests would wait for this one's.
		m.core.mesh.EndRounds(a.serial-1, err)
		p.end(err)
	})
}

// storeSum gives this rank's server its share of the answer. The other servers get a request too, so that the call ends only
// when all have their shares, and a later pull finds them.
func (p *pushCall) storeSum(serial int) {
	e := p.entry
	ask := &protocol.StoreSum{Key: e.key.name, Serial: serial}
	requests := e.newRequests(p.priority)
	for i, sh := range e.shares {
		requests[i].Ask = ask
		if sh.server == p.core.rank {
			requests[i].Body = sh.Of(p.answer()).Bytes()
		}
	}
	p.core.send(requests, p.end)
}
