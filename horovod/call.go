package horovod

import (
	"context"
	"fmt"
	"time"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/sched/anomaly"
	"github.com/varflow/varflow/internal/sched/leanop"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// call is this rank's side of one use of a name, and the op that stands for it in the engine.
//
// It has one owner at a time: the caller until the op is pushed, then the op until it has offered the call, and then the
// negotiator or the executor, which ends it. A call that has succeeded serves the next one of its name, so a training loop
// allocates nothing for it.
type call struct {
	request
	callStatus
	callCache
}

// callStatus is what becomes known of a call after its request.
type callStatus struct {
	rejection error // of a call that this rank may not make at all, and that is no use of its name
	step      agree.Step
	hadTurn   bool
	since     time.Time // the start of its present phase, if there is a profiler

	// One of these ends the op, unless the engine has refused it.
	done    callback.Done
	started leanop.Started
}

// callCache is what the next call of the same name is likely to need too.
type callCache struct {
	session *Session
	handle  *agree.Call[call] // the negotiator's, which holds it
	encoded agree.Signature
	op      ops.Op // whose name and functions each cost an allocation
	opKind  kind   // that the name is for
	access  [4]vars.Access
}

// maxNameBytes bounds a name, which travels between the ranks.
const maxNameBytes = 4096

// beginRequest returns a request among all ranks. It has taken its place among the calls of its name, so the caller must
// fill it in and push it whatever happens, or no later call of that name is ever matched.
func (s *Session) beginRequest(ctx context.Context, name string, k kind, opts []Option) *request {
	return s.beginRequestTo(ctx, address{name: name}, k, opts)
}

func (s *Session) beginRequestTo(ctx context.Context, to address, k kind, opts []Option) *request {
	if recording.Of(ctx) != nil {
		return newTemplate(to, k, opts)
	}
	c := s.begin(to)
	c.start(to, k, opts)
	c.call = c
	return &c.request
}

// push pushes the op of a request. A template is recorded if ctx is recording, so that each replay is a new use of the name.
func (s *Session) push(ctx context.Context, r *request) {
	if r.call != nil {
		r.call.push(ctx)
		return
	}
	if !ops.AtReplay(ctx, func(ctx context.Context) { s.beginCopy(r).push(ctx) }) {
		s.beginCopy(r).push(ctx)
	}
}

// beginCopy returns a call that asks for what a template does.
func (s *Session) beginCopy(template *request) *call {
	c := s.begin(template.address)
	c.request = *template
	c.call = c
	return c
}

// begin returns the next call of a name, with an empty request.
func (s *Session) begin(to address) *call {
	handle, err := s.beginInNegotiator(to)
	if err != nil {
		return &call{callStatus: callStatus{rejection: err}, callCache: callCache{session: s}}
	}
	c := &handle.Value
	if c.handle == nil {
		// The op is an Always op, so that it can tell the other ranks of a failed input. Its OnComplete tells them if the
		// engine refuses it.
		c.callCache = callCache{session: s, handle: handle, op: ops.Op{Always: true, Async: c.takeTurn, OnComplete: c.opEnded}}
	}
	return c
}

func (s *Session) beginInNegotiator(to address) (*agree.Call[call], error) {
	switch {
	case len(to.name) > maxNameBytes || to.name == agree.JoinName:
		return nil, fmt.Errorf("the name %.20q is reserved or too long: the limit is %d bytes", to.name, maxNameBytes)
	case to.role == amongAll:
		return s.negotiator.Begin(to.name)
	case to.peer < 0 || to.peer >= s.Size() || to.peer == s.Rank():
		return nil, fmt.Errorf("%w: rank %d of %d has no peer %d", collective.ErrMismatch, s.Rank(), s.Size(), to.peer)
	case to.role == sender:
		return s.negotiator.BeginSend(to.name, to.peer)
	}
	return s.negotiator.BeginReceive(to.name, to.peer)
}

// push pushes the call's op. The call may have ended by the time that it returns.
func (c *call) push(ctx context.Context) {
	s := c.session
	access := c.appendAccesses(c.access[:0])
	if anomaly.InUse() && !c.checksResult() {
		withoutChecks(access)
	}
	if v := s.timeline.open; v != nil {
		access = append(access, vars.Read(v))
	}
	c.nameOp()
	c.op.Priority = c.priority
	if c.rejection != nil {
		s.engine.Push(ctx, c.rejectedOp(), access...)
		return
	}
	s.work.count(&c.request)
	c.step = agree.StepOf(ctx)
	switch {
	case c.onComplete != nil: // which must hear of a success too
		s.engine.Push(ctx, c.op, access...)
	case c.atTurn != nil || c.hasDeviceTensors(): // whose turn may take long, and so needs a worker
		leanop.Push(ctx, s.engine, &c.op, access)
	default:
		if started := leanop.Start(ctx, s.engine, &c.op, access); started != nil {
			c.started = started
			c.offer(c.invalid)
		}
	}
}

func (c *call) nameOp() {
	if c.op.Name != "" && c.opKind == c.kind {
		return
	}
	c.op.Name, c.opKind = c.verb(), c.kind
	if len(c.name) <= maxNameBytes {
		c.op.Name += " " + agree.ShownName(c.name)
	}
}

func (r *request) verb() string {
	switch r.role {
	case sender:
		return "send"
	case receiver:
		return "recv"
	default:
		return r.kind.String()
	}
}

// rejectedOp is the op of a call that the session has rejected.
func (c *call) rejectedOp() ops.Op {
	op := ops.Op{Name: c.op.Name, Always: true, Priority: c.priority, OnComplete: c.onComplete}
	if c.report == nil {
		op.Invalid = c.rejection
		return op
	}
	// An empty op takes the call's place, for the sake of those that wait for it.
	c.report(c.rejection)
	op.Run = doNothing
	return op
}

// takeTurn is the body of the op.
func (c *call) takeTurn(ctx context.Context, done callback.Done) {
	fault := c.faultAt(ctx) // if this panics, opEnded contributes the panic
	c.done = done
	c.offer(fault)
}

// opEnded is the op's OnComplete.
func (c *call) opEnded(err error) {
	onComplete := c.onComplete
	if !c.hadTurn {
		if c.report != nil {
			c.report(err)
		}
		c.offer(err)
	}
	if onComplete != nil {
		onComplete(err)
	}
}

// offer contributes the call's data, or a fault. The call then belongs to the negotiator.
func (c *call) offer(fault error) {
	s := c.session
	c.hadTurn, c.since = true, s.timeline.now()
	s.status.progress.NoteStep(c.step)
	o := agree.Offer{Fault: fault, Step: c.step}
	if fault == nil {
		c.encoded = c.encodeOr(c.encoded)
		o.Signature, o.Priority, o.Bytes = c.encoded, c.priority, c.bytes()
		o.Rooted = c.kind.rooted() && c.root == s.Rank()
		o.Data = c.dataInPair()
	}
	s.negotiator.Offer(c.handle, &o)
}

// endOutsideBatch ends a call that has failed, or one of a pair.
func (s *Session) endOutsideBatch(handle *agree.Call[call], err error) {
	c := &handle.Value
	if err == nil {
		s.timeline.transferred(c)
	}
	c.end(err)
}

// end ends the op of a call that has been offered, unless the engine has refused it.
func (c *call) end(err error) {
	done, started, report := c.done, c.started, c.report
	if done == nil && started == nil {
		return
	}
	// opEnded reads the call after a failure, or if it has an onComplete. Otherwise nothing reads it again.
	if err == nil && c.onComplete == nil {
		c.request = request{}
		c.callStatus = callStatus{}
		clear(c.access[:])
		c.handle.AllowReuse()
	}
	if report != nil {
		report(err)
		err = nil
	}
	if started != nil {
		started.Done(c.session.engine, err)
	} else {
		done(err)
	}
}
