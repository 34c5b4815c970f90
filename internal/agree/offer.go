package agree

import (
	"errors"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/rankreport"
	"github.com/varflow/varflow/tensor"
)

// Offer is what a call brings to its use.
type Offer struct {
	// Fault, if it is not nil, is offered in place of data, and only Step counts beside it.
	Fault     error
	Signature Signature
	Step      Step
	Priority  int
	Bytes     int
	// Choice is a number that is not negative, and in which the ranks may differ. The decision has the greatest.
	Choice int
	// Rooted says that this is the rank whose data the others need.
	Rooted bool
	// Data is for a pair: the bytes to send, or the room for those to receive. It is of uint8, and may be on a device.
	Data tensor.Buffer
}

var errJoined = errors.New("this rank has joined, and makes no calls until all have")

// Begin returns the next call of a name, which all ranks make. The caller must offer it in the end, or no later call of
// that name is matched. The error is for a call that this rank may not make now.
func (n *Negotiator[T]) Begin(name string) (*Call[T], error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.state != running {
		return n.refuseLocked()
	}
	return n.beginLocked(n.all, name), nil
}

// refuseLocked answers a call on a rank that is not running.
func (n *Negotiator[T]) refuseLocked() (*Call[T], error) {
	switch {
	case n.state >= closing:
		return nil, n.cfg.Closed
	case n.all.failure != nil:
		return failedCall[T](n.all.failure), nil
	}
	return nil, errJoined
}

func (n *Negotiator[T]) beginLocked(t *team[T], name string) *Call[T] {
	n.unreturned = nil
	if t.failure != nil && !t.hasMissed(name) {
		return failedCall[T](t.failure)
	}
	if rankreport.MayHaveReport() {
		rankreport.Withdraw(n.control)
	}
	c := t.begin(name)
	n.status.calls++
	c.team, c.order = t, n.status.calls
	if c.verdict == nil { // Otherwise the log has it as missed.
		t.log.BeginLocked(&c.entry, name)
	}
	return c
}

// failedCall returns a call that belongs to no use, and ends as soon as it is offered.
func failedCall[T any](verdict error) *Call[T] {
	return &Call[T]{callState: callState{verdict: verdict}}
}

// Offer gives a call its turn. It may have ended, and its memory may serve another, by the time that Offer returns.
func (n *Negotiator[T]) Offer(c *Call[T], o *Offer) {
	o.fill(&c.part, n.Rank())
	n.mu.Lock()
	defer n.mu.Unlock()
	c.hadTurn, c.fault, c.data = true, o.Fault, o.Data
	if c.verdict != nil {
		n.endLocked(c, c.verdict)
		return
	}
	t := c.team
	logOfferLocked(t.log, &c.entry, o)
	t.offer(c)
	n.flushLocked(t)
}

// fill makes an empty part that of the offer. It calls the methods of a user's error, and so must not run under the lock.
func (o *Offer) fill(p *Part, rank int) {
	p.Last = rank
	if o.Step.Given {
		p.step = claim(rank, o.Step.Number)
	}
	if o.Fault != nil {
		p.trouble = &trouble{fault: claim(rank, encodedError(backend.EncodeError(o.Fault)))}
		return
	}
	p.Signature.Value, p.Signature.Rank, p.Signature.Made = o.Signature, rank, true
	p.Priority, p.Bytes, p.Choice, p.Rooted = o.Priority, o.Bytes, o.Choice, o.Rooted
}

// endLocked ends a call that is in no batch. If it has yet to have its turn, it ends then. c may be nil.
func (n *Negotiator[T]) endLocked(c *Call[T], err error) {
	if c == nil {
		return
	}
	if c.entry.IsPending() {
		c.team.log.EndLocked(&c.entry, err)
	}
	switch {
	case !c.hadTurn:
		c.verdict = err
	case err == nil:
		n.cfg.End(c, nil)
		c.recycle()
	default:
		n.reportFailedCall(err)
		n.afterRecordLocked(err, func() {
			n.cfg.End(c, err)
			c.recycle()
		})
	}
}
