package kvstore

import (
	"cmp"
	"math"
	"slices"

	"github.com/varflow/varflow/kvstore/internal/protocol"
)

// mode is all that differs between the values of [Mode].
type mode interface {
	roles(ranks int) roles
	// agreesOnPushes tells whether a push waits for those of the other workers.
	agreesOnPushes() bool
	// choose returns what a push offers as its choice, of which the agreement has the greatest.
	choose(p *pushCall) int
	// deliverInit and deliverPush get a call to the servers once it may go ahead. They must not block.
	deliverInit(i *initCall, a agreement)
	deliverPush(p *pushCall, a agreement)
	// pushFailed is told of a push that has failed before it could be delivered.
	pushFailed(p *pushCall)
}

// roles says who serves whom, as one rank sees it.
type roles struct {
	// servers are the ranks that hold this worker's keys, and sharedServers those that serve other ranks too.
	servers, sharedServers []int
	// firstWorker and workers say which ranks those servers serve. The first gives them the data that they need only once.
	firstWorker, workers int
}

// serves tells whether this rank's server gets any keys.
func (c *core) serves() bool { return slices.Contains(c.roles.servers, c.rank) }

func (c *core) isFirstWorker() bool { return c.rank == c.roles.firstWorker }

func newMode(c *core) mode {
	switch {
	case c.cfg.Mode == Async:
		return asyncMode{withServers{c}}
	case c.cfg.Mode == AllReduce && c.workers > 1:
		return newAllReduceMode(c)
	}
	return syncMode{withServers{c}}
}

// withServers is what Sync and Async mode have in common: all workers send to the same servers.
type withServers struct{ core *core }

func (m withServers) roles(ranks int) roles {
	var servers []int
	for rank := ranks - cmp.Or(m.core.cfg.Servers, ranks); rank < ranks; rank++ {
		servers = append(servers, rank)
	}
	return roles{servers: servers, sharedServers: servers, workers: m.core.workers}
}

func (withServers) deliverInit(i *initCall, a agreement) { i.send(a.round) }

// syncMode has the servers add one push of each worker. assign.go has the exception.
type syncMode struct{ withServers }

func (syncMode) agreesOnPushes() bool { return true }

func (syncMode) pushFailed(*pushCall) {}

// asyncMode has the servers apply each push alone.
type asyncMode struct{ withServers }

func (asyncMode) agreesOnPushes() bool { return false }

func (asyncMode) choose(*pushCall) int { return 0 }

func (asyncMode) deliverPush(p *pushCall, _ agreement) { p.send(noRound) }

// pushFailed has the servers count the push all the same, so that it holds no other worker's pull back.
func (m asyncMode) pushFailed(p *pushCall) {
	if m.core.cfg.MaxStaleness == 0 || !p.entry.isPlaced.Load() {
		return
	}
	// Nothing waits for these, so they must not be overtaken by an Init that starts the count anew.
	skips := p.entry.newRequests(math.MaxInt32)
	for i := range skips {
		skips[i].Ask = &protocol.Skip{Key: p.entry.key.name, Clock: p.clock}
	}
	m.core.send(skips, func(error) {})
}
