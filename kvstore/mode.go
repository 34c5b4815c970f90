package kvstore

import (
	"cmp"
	"slices"
)

// mode is all that differs between the values of [Mode].
type mode interface {
	roles(ranks int) roles
	// agreesOnPushes tells whether a push waits for those of the other workers.
	agreesOnPushes() bool
	// routeOf returns the cheapest way in which a push can be delivered.
	routeOf(p *pushCall) route
	// deliverInit and deliverPush get a call to the servers once it may go ahead. They must not block.
	deliverInit(i *initCall, a agreement)
	deliverPush(p *pushCall, a agreement)
	// noteUnsentPush is told of a push that has failed before it could be delivered.
	noteUnsentPush(p *pushCall)
}

// route is a way to deliver a round. A push can also go any way that has a greater number, so a round takes the greatest
// that some worker needs.
type route int

const (
	// byRowsOfWorkers has the workers exchange their rows, and add them.
	byRowsOfWorkers route = iota
	// byAllReduce has the workers sum whole values.
	byAllReduce
	// byDevices is byAllReduce in which some worker's value is still on its device.
	byDevices
	// byServers sends each push to the servers.
	byServers
)

// roles says who serves whom, as one rank sees it.
type roles struct {
	// servers are the ranks that hold this worker's keys.
	servers []int
	// sharedServers is the same, but empty in AllReduce mode, where a rank serves only itself.
	sharedServers []int
	// The servers serve servedWorkers ranks, from firstWorker on. Only that one sends an Init's value and saved state.
	firstWorker, servedWorkers int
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
	return roles{servers: servers, sharedServers: servers, servedWorkers: m.core.workers}
}

func (withServers) deliverInit(i *initCall, a agreement) { i.send(a.serial) }
