package agree

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/comm/progress"
)

// Batch is uses that all ranks have agreed to transfer now, in this order. The user ends their calls itself.
type Batch[T any] struct {
	Uses []Decision[T]
	// Join is not nil if all ranks have joined. It comes after the uses.
	Join *Join

	number int
}

// batchQueue holds the batches from their decision until they are finished. They are the transfers of the team of all ranks.
type batchQueue[T any] struct {
	decided  int
	waiting  queue[Batch[T]]
	underWay []Batch[T]
}

func (q *batchQueue[T]) transferring() bool { return !q.waiting.empty() || len(q.underWay) > 0 }

func (q *batchQueue[T]) transferNames() (names []string) {
	batches := slices.Clone(q.underWay)
	if len(batches) == 0 && !q.waiting.empty() {
		batches = append(batches, q.waiting.peek())
	}
	for _, b := range batches {
		for i := range b.Uses {
			names = append(names, b.Uses[i].Name)
		}
	}
	return names
}

// Transfers returns the group on which batches are to be carried out, and the context for its calls. That never ends,
// since the other ranks have begun the same transfers, and it lets the negotiator watch their progress.
func (n *Negotiator[T]) Transfers() (context.Context, *collective.Group) {
	return progress.With(n.cfg.Context, &n.all.meter), n.data
}

// NextBatch waits for the next batch. It returns false once there will be none. A batch that was decided before a failure
// is still handed out, since the other ranks may be able to finish it.
//
// The root decides a batch only when it has finished the last one, so uses that become complete meanwhile travel
// together. Any other rank may be given a batch while it has one under way, and must keep their transfers in order.
func (n *Negotiator[T]) NextBatch() (Batch[T], bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.waiting.empty() {
		switch t := n.all; {
		case t.failure != nil:
			return Batch[T]{}, false
		case !t.ready.empty() && len(n.underWay) == 0:
			t.release(n.cfg.BatchBytes)
			n.flushLocked(t)
			n.yieldToWritersLocked()
		default:
			n.changed.Wait()
		}
	}
	b := n.waiting.peek()
	n.waiting.drop()
	n.underWay = append(n.underWay, b)
	n.all.meter.Advance()
	return b, true
}

// yieldToWritersLocked lets a decision leave before this rank starts on its batch. On a busy processor the other ranks would
// otherwise begin to pack only when this one had finished.
func (n *Negotiator[T]) yieldToWritersLocked() {
	n.mu.Unlock()
	defer n.mu.Lock()
	runtime.Gosched()
}

// Finish gives a batch back once all its calls have ended. err is nil, or what Fail has been told of its transfers. Any
// goroutine may call it, as when a device tells of the end of a transfer. The batch must not be used afterwards.
func (n *Negotiator[T]) Finish(b Batch[T], err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for i := range b.Uses {
		if c := b.Uses[i].Call; c != nil {
			n.all.log.EndLocked(&c.entry, c.failure)
			c.recycle()
		}
	}
	n.all.reuse(b.Uses)
	n.underWay = slices.DeleteFunc(n.underWay, func(other Batch[T]) bool { return other.number == b.number })
	if b.Join != nil {
		n.advanceJoinLocked(err)
	}
	if n.all.failure != nil {
		n.ending.Broadcast()
	}
	n.flushLocked(n.all)
}

var errNotJoined = errors.New("the ranks have decided a join that this rank has not made")

// acceptLocked ends the uses of a batch that have failed, and queues the others. It returns the failure of a join, after
// which the ranks cannot go on.
func (n *Negotiator[T]) acceptLocked(decisions []Decision[T]) (joinFailure error) {
	n.decided++
	b := Batch[T]{Uses: decisions[:0], number: n.decided}
	for i := range decisions {
		d := &decisions[i]
		err := n.cfg.verdict(d, n.Rank())
		n.status.count(d.Name, d.Last, err)
		n.noteDecisionLocked(d)
		n.logDecisionLocked(n.all, d, err)
		switch {
		case d.Name == JoinName && err == nil && n.all.joining:
			n.all.joining = false
			n.join.Result = d.Last
			b.Join = n.join
		case d.Name == JoinName:
			joinFailure = cmp.Or(err, errNotJoined)
		case err != nil:
			n.endLocked(d.Call, err)
		default:
			n.tellAgreed(d)
			b.Uses = append(b.Uses, *d)
		}
	}
	clear(decisions[len(b.Uses):])
	if len(b.Uses) > 0 || b.Join != nil {
		n.waiting.push(b)
		n.changed.Broadcast()
	}
	return joinFailure
}

func (n *Negotiator[T]) tellAgreed(d *Decision[T]) {
	if n.cfg.Agreed != nil && d.Call != nil {
		n.cfg.Agreed(d)
	}
}
