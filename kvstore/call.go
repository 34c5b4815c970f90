package kvstore

import (
	"cmp"
	"context"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/comm/fault"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/internal/sched/leanop"
	"github.com/varflow/varflow/internal/sched/room"
	"github.com/varflow/varflow/kvstore/internal/mesh"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// call is what an Init, a push and a pull have in common. Each is one op, which goes this way:
//
//	its turn ─► prepare ─► the workers agree, if they must ─► proceed ─► the servers answer ─► end
//
// It has one owner at a time: the caller, the op, the negotiation, and then its requests.
type call struct {
	core     *core
	entry    *entry
	priority int
	// invalid is what is wrong with its arguments.
	invalid error
	// keepOnFailure says that it pulls into tensors that are to outlive its failure.
	keepOnFailure bool
	preparation   preparation
	// hasUploaded says that it has begun to write tensors of which some are on a device.
	hasUploaded bool
	// requests has one for each share of the key, once they are made.
	requests []mesh.Outgoing

	action   action
	op       ops.Op
	use      *agree.Call[participant] // nil unless the workers must agree on it
	step     agree.Step
	hadTurn  bool
	logEntry flight.Call
	// One of these ends the op, unless the engine has refused it.
	done    callback.Done
	started leanop.Started
}

// action is the type that embeds a call.
type action interface {
	participant
	// prepare does what comes before the agreement, and changes nothing that outlasts a failure.
	prepare() (agree.Offer, error)
	// proceed does what comes after the agreement. It must not block.
	proceed(a agreement)
	// afterFailure runs if the op has failed, was skipped or was refused.
	afterFailure()
}

// verb begins the name of an op, and of a use in the negotiation.
type verb int

const (
	verbInit verb = iota
	verbPush
	verbPull
	verbPushPull
	verbs
)

func (v verb) prefix() string { return [...]string{"init ", "push ", "pull ", "pushpull "}[v] }

// awaitCapacity waits until the engine can take another op, and returns a context whose pushes do not. A call does so before
// it locks its key. If it waited under that lock, it would block an op that calls with the same key, and with it the ops
// whose end would make room.
func (c *core) awaitCapacity(ctx context.Context) context.Context {
	if ctx == nil { // The engine refuses its pushes.
		return nil
	}
	room.Await(ctx, c.engine)
	return ctxkey.OverLimit(ctx)
}

// begin makes a new call one on the latest entry of a key.
func (c *call) begin(s *Store, k lockedKey) {
	c.core = s.core
	c.priority = s.priority
	c.entry = k.latest
	c.invalid = cmp.Or(k.refusal, k.unknown)
}

// needAgreement makes the call the next use of a name, if there are other workers. Its op must be pushed whatever happens.
func (c *call) needAgreement(k lockedKey, v verb) {
	if c.core.negotiation == nil || k.refusal != nil {
		return
	}
	var err error
	if c.use, err = c.core.negotiation.Begin(k.callNameLocked(v)); err != nil {
		c.invalid = err
	}
}

// preparation says where the prepare of a call runs.
type preparation uint8

const (
	// prepareAtOnce is on the caller's goroutine if the op is ready, since the work is too little to be worth a worker.
	prepareAtOnce preparation = iota
	// prepareOnWorker is for one that computes.
	prepareOnWorker
	// prepareOnCopyQueue is for one that waits for a device, whether or not it also computes.
	prepareOnCopyQueue
)

// submitOp pushes the op of the call to the engine. That may have ended by the time that it returns.
func (c *call) submitOp(ctx context.Context, a action, name string, where preparation, access []vars.Access) {
	c.action, c.preparation, c.step = a, where, agree.StepOf(ctx)
	c.op.Name, c.op.Priority = name, c.priority
	if c.op.Async == nil { // A call whose memory is reused has these already.
		c.op.Async, c.op.OnComplete = c.takeTurn, c.opFailed
	}
	if c.use != nil || c.keepOnFailure {
		// It must tell the other workers of a failure, or report one that no tensor will hold.
		c.op.Always = true
	} else {
		c.op.Invalid = c.invalid
	}
	if c.use == nil {
		c.core.requestLog.push(c)
	}
	access = append(access, vars.Read(c.core.open))
	if where == prepareOnWorker {
		leanop.Push(ctx, c.core.engine, &c.op, access)
	} else if started := leanop.Start(ctx, c.core.engine, &c.op, access); started != nil {
		c.started = started
		if where == prepareOnCopyQueue && c.invalid == nil {
			c.queuePrepare()
			return
		}
		c.offer(c.prepareUnless(c.invalid))
	}
}

// takeTurn is the body of the op.
func (c *call) takeTurn(ctx context.Context, done callback.Done) {
	obstacle := cmp.Or(c.invalid, fault.OfInput(ops.InputErr(ctx)))
	if c.preparation == prepareOnCopyQueue && obstacle == nil {
		c.done = done
		c.queuePrepare()
		return
	}
	offer := c.prepareUnless(obstacle) // If this panics, opFailed offers the panic.
	c.done = done
	c.offer(offer)
}

// queuePrepare has the copy queue prepare the call. It offers a device's failure as the call's fault, so that it has the
// effect of a failed input.
func (c *call) queuePrepare() {
	var offer agree.Offer
	c.core.copies.add(c.priority, func() (err error) {
		offer, err = c.action.prepare()
		return err
	}, func(err error) {
		offer.Fault = err
		c.offer(offer)
	})
}

// uploadAndEnd ends a call that has all its answers on the host, by having write fill outs, of which some are on a device.
func (c *call) uploadAndEnd(outs []*tensor.Tensor, write func(ctx context.Context) error) {
	c.core.copies.add(c.priority, func() error {
		if err := staging.PrepareTensors(outs...); err != nil {
			return err
		}
		c.hasUploaded = true
		return write(c.core.copyContext)
	}, c.end)
}

// prepareUnless returns an offer with data, or with a fault.
func (c *call) prepareUnless(err error) (offer agree.Offer) {
	if err == nil {
		offer, err = c.action.prepare()
	}
	offer.Fault = err
	return offer
}

// offer hands the call on, with its data or a fault.
func (c *call) offer(offer agree.Offer) {
	c.hadTurn = true
	c.core.status.progress.NoteStep(c.step)
	switch {
	case c.use != nil:
		offer.Step, offer.Priority = c.step, c.priority
		c.use.Value = c.action
		c.core.negotiation.Offer(c.use, &offer)
	case offer.Fault != nil:
		c.end(offer.Fault)
	default:
		c.goAhead(agreement{serial: alone, choice: offer.Choice})
	}
}

func (c *call) goAhead(a agreement) {
	c.core.requestLog.proceed(c, a)
	c.action.proceed(a)
}

// opFailed is the op's OnComplete.
func (c *call) opFailed(err error) {
	if !c.hadTurn {
		c.offer(agree.Offer{Fault: err})
	}
	c.action.afterFailure()
}

func (c *call) afterFailure() {}

// end ends the op, unless the engine has done so.
func (c *call) end(err error) {
	if isHeld := c.core.requestLog.end(c, err); !isHeld {
		c.endOp(err)
	}
}

func (c *call) endOp(err error) {
	if err != nil && c.keepOnFailure && !c.hasWritten() {
		err = dep.Refusal{Cause: err}
	}
	if c.started != nil {
		c.started.Done(c.core.engine, err)
	} else if c.done != nil {
		c.done(err)
	}
}

// hasWritten tells whether some answer has gone to its tensors.
func (c *call) hasWritten() bool {
	for i := range c.requests {
		if c.requests[i].Touched {
			return true
		}
	}
	return c.hasUploaded
}

// maxInlineBytes is the most data that is worked on by a goroutine that other calls are waiting for.
const maxInlineBytes = 64 << 10

// withoutBlocking runs work on so many bytes, on a goroutine of its own if they are many.
func withoutBlocking(bytes int, work func()) {
	if bytes > maxInlineBytes {
		go work()
	} else {
		work()
	}
}
