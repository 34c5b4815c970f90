package kvstore

import (
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/mesh"
)

// This file says which servers hold a key, and sends requests to them.

// share is the part of a key that one server holds.
type share struct {
	layout.Share
	server int // its rank
}

// place divides the key among the servers. chosen is the index of the one that gets a key that is not split.
func (e *entry) place(servers []int, chosen int) {
	e.shares = e.oneShare[:0]
	if e.IsSplit() {
		for i, server := range servers {
			e.shares = append(e.shares, share{e.Split(i, len(servers)), server})
		}
	} else {
		e.shares = append(e.shares, share{e.Whole(), servers[chosen]})
	}
	e.isPlaced.Store(true)
}

// chooseServerLocked returns worker 0's choice for a key that is not split: the server that has been given the fewest bytes.
func (c *core) chooseServerLocked(e *entry) int {
	k := e.key
	if c.rank == 0 && !k.hasChosen && !e.IsSplit() {
		c.mu.Lock()
		defer c.mu.Unlock()
		k.chosenServer, k.hasChosen = slices.Index(c.loads, slices.Min(c.loads)), true
		c.loads[k.chosenServer] += max(e.bytes, 1)
	}
	return k.chosenServer
}

// newRequests returns a request to the server of each share, with no ask yet.
func (e *entry) newRequests(priority int) []mesh.Outgoing {
	requests := make([]mesh.Outgoing, len(e.shares))
	for i := range requests {
		requests[i].Server, requests[i].Priority = e.shares[i].server, priority
	}
	return requests
}

// send tells done when all the requests have ended.
func (c *core) send(requests []mesh.Outgoing, done callback.Done) {
	if len(requests) == 1 {
		requests[0].Done = done
		c.mesh.Send(&requests[0])
		return
	}
	for i, done := range callback.Split(done, len(requests)) {
		requests[i].Done = done
		c.mesh.Send(&requests[i])
	}
}
