package kvstore

import (
	"fmt"
	"sync"

	"github.com/sourcegraph/conc"

	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/sched/oplog"
)

// requestLog is the flight recorder's log of what a worker asks of the servers. A call that the workers must agree on is in
// the negotiation's log until they have, and in this one from then on. A nil one, as in a store of one rank, records nothing.
type requestLog struct {
	mu            sync.Mutex
	log           *flight.Log
	recorder      *flight.GroupRecorder
	stopListening func() // to the engine; or nil

	// A program may exit as soon as it sees an error, and whoever ends a call must not wait for a disk. So calls that have failed
	// are held until one goroutine has written their record.
	held      []heldFailure
	writer    conc.WaitGroup
	isWriting bool
	isClosed  bool
}

type heldFailure struct {
	call *call
	err  error
}

// keptRequests is the length of a requestLog.
const keptRequests = 1024

func newRequestLog(recorder *flight.GroupRecorder) *requestLog {
	if recorder == nil {
		return nil
	}
	l := &requestLog{recorder: recorder}
	l.log = recorder.NewLog(flight.LogConfig{Kind: flight.Requests, Length: keptRequests, Lock: &l.mu})
	return l
}

func (l *requestLog) close() {
	if l == nil {
		return
	}
	if l.stopListening != nil {
		l.stopListening()
	}
	l.mu.Lock()
	l.isClosed = true
	l.mu.Unlock()
	l.writer.Wait()
	l.log.Close()
}

// listenToEngine has the engine's stall warnings recorded on all ranks of the store. The mesh must have started.
func (c *core) listenToEngine() {
	if c.recorder.Writes() {
		c.requestLog.stopListening = oplog.SourceOf(c.engine).OnStall(func(reason string) {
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

// end tells whether the call is held for a record of its failure. If so, the log ends its op.
func (l *requestLog) end(c *call, err error) (isHeld bool) {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	hasProceeded := c.logEntry.IsPending() && c.logEntry.State == flight.CodeWaiting
	l.log.EndLocked(&c.logEntry, err)
	if err == nil || !hasProceeded || !l.recorder.Writes() || l.isClosed {
		return false
	}
	l.held = append(l.held, heldFailure{c, err})
	if !l.isWriting {
		l.isWriting = true
		l.writer.Go(l.recordHeldFailures)
	}
	return true
}

func (l *requestLog) recordHeldFailures() {
	for held := l.takeHeld(); held != nil; held = l.takeHeld() {
		errs := make([]error, len(held))
		for i, h := range held {
			errs[i] = h.err
		}
		l.recorder.WriteFailures(errs)
		for _, h := range held {
			h.call.endOp(h.err)
		}
	}
}

// takeHeld is for the writer, which must exit if it gets nil.
func (l *requestLog) takeHeld() []heldFailure {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.held
	l.held, l.isWriting = nil, held != nil
	return held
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
