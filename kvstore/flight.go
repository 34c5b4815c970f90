package kvstore

import (
	"fmt"
	"sync"

	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/sched/stallhook"
)

// requestLog is the flight recorder's log of what a worker asks of the servers. A call that the workers must agree on is in
// the negotiation's log until they have, and in this one from then on. A nil one, as in a store of one rank, records nothing.
type requestLog struct {
	mu            sync.Mutex
	log           *flight.Log
	place         *flight.Place
	stopListening func() // to the engine; or nil
}

// keptRequests is the length of a requestLog.
const keptRequests = 1024

func newRequestLog(place *flight.Place) *requestLog {
	if place == nil {
		return nil
	}
	l := &requestLog{place: place}
	l.log = place.NewLog(flight.LogConfig{Kind: flight.Requests, Length: keptRequests, Lock: &l.mu})
	return l
}

func (l *requestLog) close() {
	if l == nil {
		return
	}
	if l.stopListening != nil {
		l.stopListening()
	}
	l.log.Close()
}

// listenToEngine has the engine's stall warnings recorded on all ranks of the store. The mesh must have started.
func (c *core) listenToEngine() {
	if c.place.Writes() {
		c.requestLog.stopListening = stallhook.Listen(c.engine, func(reason string) {
			c.mesh.SpreadStall(fmt.Sprintf("%s, on rank %d", reason, c.rank))
		})
	}
}

// push is for a call that needs no agreement, before its op is pushed.
func (l *requestLog) push(c *call) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.beginLocked(c)
}

func (l *requestLog) beginLocked(c *call) {
	e := &c.logEntry
	l.log.BeginLocked(e, c.op.Name)
	e.Shape, e.Step, e.HasStep = c.entry.shape, c.step.Number, c.step.Given
	e.Waiter = nil
}

// proceed is for a call that is about to go to the servers.
func (l *requestLog) proceed(c *call, a agreement) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !c.logEntry.IsPending() {
		l.beginLocked(c)
	}
	l.log.OfferLocked(&c.logEntry)
	c.logEntry.Serial, c.logEntry.Waiter = a.serial, c.entry
}

// end tells whether the failure of the call may need a record, which the caller then writes before it ends the op.
func (l *requestLog) end(c *call, err error) (needsRecord bool) {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	hasProceeded := c.logEntry.IsPending() && c.logEntry.Phase == flight.PhaseWaiting
	l.log.EndLocked(&c.logEntry, err)
	return err != nil && hasProceeded && l.place.Writes()
}

// Awaited implements [flight.Waiter]. It returns the servers of the key that owe this worker some answer.
func (e *entry) Awaited() (servers []int) {
	if !e.isPlaced.Load() {
		return nil
	}
	for _, sh := range e.shares {
		if e.mesh.MayOweAnswer(sh.server) {
			servers = append(servers, sh.server)
		}
	}
	return servers
}
