package horovod

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/base/guard"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// executor carries out the batches that the ranks have agreed on, in their order, on one goroutine. It shares no state with
// the negotiator: it takes a batch, ends the calls in it, and gives it back.
type executor struct {
	negotiator *agree.Negotiator[call]
	timeline   *timeline
	work       *workSinceJoin
	running    sync.WaitGroup

	group      *collective.Group
	ctx        context.Context // of every transfer. No op's own may cancel one, since the other ranks have begun it too.
	rank, size int

	// The memory of the batch under way, which serves the next one too.
	tasks   []task
	planner planner
	fusion  fusionMemory
	copies  staging.Batch
}

// task is a use on which all ranks have agreed. On a rank that has joined, its request has an address and a signature, and
// nothing else.
type task struct {
	*request
	active     int  // ranks that have not joined
	partial    bool // some have
	piecesLeft int  // to transfer
}

// source is the zero Buffer if this rank supplies no data, and so is destination if it takes none.
func (t *task) source(i int) tensor.Buffer { return bufferAt(t.srcs, i) }

func (t *task) destination(i int) tensor.Buffer { return bufferAt(t.dsts, i) }

func bufferAt(tensors []*tensor.Tensor, i int) tensor.Buffer {
	if tensors == nil {
		return tensor.Buffer{}
	}
	return tensors[i].Buffer()
}

func (t *task) sourceRows() int {
	if t.srcs == nil {
		return 0
	}
	return t.srcs[0].Shape()[0]
}

func (t *task) end(err error) {
	if t.call == nil {
		return
	}
	if err != nil {
		t.call.handle.NoteFailure(err)
	}
	t.call.end(err)
}

func startExecutor(n *agree.Negotiator[call], t *timeline, w *workSinceJoin) *executor {
	x := &executor{negotiator: n, timeline: t, work: w, rank: n.Rank(), size: n.Size()}
	x.ctx, x.group = n.Transfers()
	x.running.Go(x.run)
	return x
}

func (x *executor) run() {
	for batch, ok := x.negotiator.NextBatch(); ok; batch, ok = x.negotiator.NextBatch() {
		_, err := guard.Call(func() error { return x.carryOut(batch) }, func(exit error) {
			// The back end is ending this goroutine, and the batches that follow need one too.
			x.finish(batch, exit)
			x.running.Go(x.run)
		})
		x.finish(batch, err)
	}
	x.fusion.release()
}

// carryOut ends each call as soon as its last piece has been transferred, and stops at the first transfer that breaks
// the session.
func (x *executor) carryOut(batch agree.Batch[call]) error {
	err := x.takeTasks(batch.Uses)
	packs := x.planner.plan(x.tasks)
	for len(packs) > 0 && err == nil {
		n := x.countStreamed(packs)
		failure := x.transfer(packs[:n])
		if failure != nil && !foundNoRoom(failure) {
			return failure
		}
		for i := range n {
			packs[i].endTasks(failure)
		}
		packs = packs[n:]
	}
	if err == nil && batch.Join != nil {
		err = x.findNewest(batch.Join)
	}
	return err
}

// foundNoRoom tells whether the group has refused a call, on all ranks alike, because one is out of device memory. The session
// then goes on. A call's own tensors have their memory before it is offered, so this is only for what its transfer needs
// beside them, such as an Output. Such a call has a pack to itself.
func foundNoRoom(err error) bool {
	_, ofRank := err.(*collective.RankError) //nolint:errorlint // as the group has returned it
	blame := backend.BlameOf(err)
	return ofRank && !blame.Aborted && !blame.Lost && errors.Is(err, device.ErrOutOfMemory)
}

// takeTasks makes a task of each use, but ends those that cannot do without the ranks that have joined.
func (x *executor) takeTasks(uses []agree.Decision[call]) (malformed error) {
	x.tasks = slices.Grow(x.tasks, len(uses))
	for i := range uses {
		use := &uses[i]
		t := task{active: x.size - use.Joined, partial: use.Joined > 0}
		if use.Call != nil {
			t.request = &use.Call.Value.request
		} else if sig, err := parseSignature(use.Signature.Value); err == nil {
			t.request = &request{address: address{name: use.Name}, signature: sig}
		} else {
			malformed = fmt.Errorf("the signature of %q from rank %d: %w", use.Name, use.Signature.Rank, err)
			continue
		}
		if t.partial {
			if err := t.checkJoined(use.Rooted); err != nil {
				t.end(err)
				continue
			}
		}
		x.tasks = append(x.tasks, t)
	}
	return malformed
}

// finish gives a batch back. If it has failed, the calls that are left end with that error.
func (x *executor) finish(batch agree.Batch[call], err error) {
	if err != nil {
		x.negotiator.Fail(err)
		for i := range x.tasks {
			if t := &x.tasks[i]; t.piecesLeft > 0 {
				t.end(err)
			}
		}
	}
	x.planner.reset()
	clear(x.tasks)
	x.tasks = x.tasks[:0]
	x.negotiator.Finish(batch, err)
}

// transfer takes one pack, or as many as countStreamed has said.
func (x *executor) transfer(packs []pack) error {
	p := &packs[0]
	piece := &p.pieces[0]
	// The first piece of a tensor that is cut has a pack to itself.
	if len(p.pieces) == 1 && piece.from == 0 && piece.n > 0 && !p.kind.shared() {
		if err := x.putInPlaceIfShifted(piece.task, piece.tensor); err != nil {
			return err
		}
	}
	if len(packs) > 1 {
		return x.transferStreamed(packs)
	}
	if p.fused {
		return x.transferFused(p)
	}
	defer x.timeline.phase(p, phaseTransfer, x.timeline.now())
	switch t := piece.task; {
	case t.kind == kindAllGather || t.kind == kindValue:
		return x.allGather(t)
	case t.kind == kindAllToAll:
		return x.allToAll(t)
	case t.kind == kindGather:
		return x.gather(t)
	case t.kind == kindScatter:
		return x.scatter(t)
	case t.op == Adasum:
		return x.adasum(t)
	case piece.n == 0: // a barrier, or nothing to send: the agreement was all
		return nil
	case t.kind == kindReduceScatter:
		return x.reduceScatter(t)
	case t.kind == kindAllGatherInto:
		return x.group.AllGather(x.ctx, t.destination(0), t.source(0))
	}
	return x.transferAlone(p.fusionKey, piece)
}
