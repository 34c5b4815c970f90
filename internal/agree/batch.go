package agree

import (
	"context"
	"runtime"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/progress"
)

// Batch is uses that all ranks have agreed to transfer now, in this order. The user ends their calls itself.
type Batch[T any] struct {
	Uses []Decision[T]
	// Join is not nil if all ranks have joined. It comes after the uses.
	Join *Join
}

// batchQueue holds the batches from their decision until they are finished.
type batchQueue[T any] struct {
	waiting  priorityQueue[Batch[T]]
	underWay int
	latest   []Decision[T] // the uses of the last one handed out, while any is under way
}

func (q *batchQueue[T]) drained() bool { return q.waiting.len() == 0 && q.underWay == 0 }

// Transfers returns the group on which batches are to be carried out, and the context for its calls. That never ends,
// since the other ranks have begun the same transfers, and it lets the negotiator watch their progress.
func (n *Negotiator[T]) Transfers() (context.Context, *collective.Group) {
	return progress.With(uncancelled, &n.all.meter), n.data
}

// NextBatch waits for the next batch. It returns false once there will be none. A batch that was decided before a failure
// is still handed out, since the other ranks may be able to finish it.
//
// The root decides a batch only when it has finished the last one, so uses that become complete meanwhile travel
// together. Any other rank may be given a batch while it has one under way, and must keep their transfers in order.
func (n *Negotiator[T]) NextBatch() (Batch[T], bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.waiting.len() == 0 {
		switch t := n.all; {
		case t.failure != nil:
			return Batch[T]{}, false
		case t.ready.len() > 0 && n.underWay == 0:
			t.release(n.cfg.BatchBytes)
			n.flushLocked(t)
			n.yieldToWritersLocked()
		default:
			n.changed.Wait()
		}
	}
	b := n.waiting.peek()
	n.waiting.drop()
	n.underWay++
	n.latest = b.Uses
	n.all.meter.Step()
	return b, true
}

// yieldToWritersLocked lets a decision leave before this rank starts on its batch. On a busy processor the other ranks would
// otherwise begin to pack only when this one had finished.
func (n *Negotiator[T]) yieldToWritersLocked() {
	n.mu.Unlock()
	defer n.mu.Lock()
	runtime.Gosched()
}

// Finish says that a batch has been carried out, or that its transfers have failed with err. Any goroutine may call it, as
// when a device tells of the end of a transfer. The batch must not be used afterwards.
func (n *Negotiator[T]) Finish(b Batch[T], err error) {
	if err != nil {
		n.Fail(err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for i := range b.Uses {
		if c := b.Uses[i].Call; c != nil {
			c.recycle()
		}
	}
	n.all.reuse(b.Uses)
	n.underWay--
	n.latest = nil
	if b.Join != nil {
		n.advanceJoinLocked(err)
	}
	if n.all.failure != nil {
		n.ending.Broadcast()
	}
	n.flushLocked(n.all)
}

// acceptLocked ends the uses of a batch that have failed, and queues the others. It returns the failure of a join, after
// which the ranks cannot go on.
func (n *Negotiator[T]) acceptLocked(decisions []Decision[T]) (joinFailure error) {
	b := Batch[T]{Uses: decisions[:0]}
	for i := range decisions {
		d := &decisions[i]
		switch err := n.cfg.verdict(d, n.Rank()); {
		case d.Name == JoinName && err == nil && n.all.joining && d.Last < n.Size():
			n.all.joining = false
			n.join.Result = d.Last
			b.Join = n.join
		case d.Name == JoinName:
			joinFailure = err
		case err != nil:
			n.endLocked(d.Call, err)
		default:
			n.tellAgreed(d)
			b.Uses = append(b.Uses, *d)
		}
	}
	clear(decisions[len(b.Uses):])
	if len(b.Uses) > 0 || b.Join != nil {
		n.waiting.push(b, 0)
		n.changed.Broadcast()
	}
	return joinFailure
}

func (n *Negotiator[T]) tellAgreed(d *Decision[T]) {
	if n.cfg.Agreed != nil && d.Call != nil && d.Last < n.Size() {
		n.cfg.Agreed(d)
	}
}
