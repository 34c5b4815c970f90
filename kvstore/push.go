package kvstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/mesh"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/server"
	"github.com/varflow/varflow/kvstore/internal/summation"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Push pushes an op that sums values, in their order, and gives the sum to the key's next round. In Sync mode it holds
// values until every worker has pushed.
//
// A push is a sum, so it fails if the key's dtype has no arithmetic. Since no later round can succeed, the pulls of that
// key then fail until its next Init or Restore.
func (s *Store) Push(ctx context.Context, key string, values ...*tensor.Tensor) {
	if recording.Of(ctx) != nil {
		kept := slices.Clone(values)
		if ops.AtReplay(ctx, func(ctx context.Context) { s.Push(ctx, key, kept...) }) {
			return
		}
	}
	ctx = s.awaitCapacity(ctx)
	k := s.lockKey(key)
	defer k.callMu.Unlock()
	s.newPush(k, values...).start(ctx, k)
}

// pushCall is a worker's part in one round.
type pushCall struct {
	call
	clock int // the worker's pushes to the key so far, with this one
	// values are the tensors to sum. With indices, it is one tensor of the rows at those.
	values   []*tensor.Tensor
	indices  *tensor.Tensor
	answerTo answerTarget
	dst      *tensor.Tensor // for answerToDst

	// prepare sets these.
	sum  tensor.Buffer // on the host, unless the push has offered the route byDevices
	rows layout.Selection
	asks []protocol.Push // of the requests

	wasSent   bool
	onAnswers callback.Done // endAndReuse, bound once

	// This is the memory of the slices of a push of one tensor to one server, whose time would go on allocating them.
	inline struct {
		values   [1]*tensor.Tensor
		access   [5]vars.Access
		requests [1]mesh.Outgoing
		asks     [1]protocol.Push
	}
}

// answerTarget says whether the servers answer a push with the value that its round leaves, and where that goes.
type answerTarget uint8

const (
	noAnswer answerTarget = iota
	// answerToDst is for a PushPull that is one op. Its dst is on the host.
	answerToDst
	// answerToHostCopy leaves the value for the pull that follows, which uploads it.
	answerToHostCopy
)

// sparePushCalls has the memory of pushes that have succeeded. Nothing refers to one by then.
var sparePushCalls sync.Pool

func newPushCall(s *Store, k lockedKey, values ...*tensor.Tensor) *pushCall {
	p, isReused := sparePushCalls.Get().(*pushCall)
	if isReused {
		p.reset() // here, and not at its end, since it is still in this processor's cache
	} else {
		p = new(pushCall)
		p.onAnswers = p.endAndReuse
	}
	p.begin(s, k)
	p.values = append(p.inline.values[:0], values...)
	return p
}

// reset keeps only the methods that are bound to p.
func (p *pushCall) reset() {
	takeTurn, opFailed, onAnswers := p.op.Async, p.op.OnComplete, p.onAnswers
	*p = pushCall{}
	p.op.Async, p.op.OnComplete, p.onAnswers = takeTurn, opFailed, onAnswers
}

func (p *pushCall) endAndReuse(err error) {
	p.end(err)
	// A spare push would keep a dropped tensor from going back to its device's pool.
	if err == nil && p.preparation != prepareOnCopyQueue {
		sparePushCalls.Put(p)
	}
}

// newPush returns a push of whole values.
func (s *Store) newPush(k lockedKey, values ...*tensor.Tensor) *pushCall {
	p := newPushCall(s, k, values...)
	p.invalid = cmp.Or(p.invalid, p.entry.checkFits(values...))
	if p.invalid == nil && len(values) == 0 {
		p.invalid = fmt.Errorf("key %q: no values to push", k.name)
	}
	return p
}

// start makes the push the worker's next, and pushes its op, which has some accesses beside those of every push.
func (p *pushCall) start(ctx context.Context, k lockedKey, others ...vars.Access) {
	e := p.entry
	e.clock++
	p.clock = e.clock
	p.invalid = cmp.Or(p.invalid, server.CheckSummable(k.name, e.DType))
	if p.core.mode.agreesOnPushes() {
		p.needAgreement(k, verbPush)
	}

	access := p.inline.access[:0]
	for _, value := range p.values {
		access = append(access, vars.Read(value))
	}
	access = append(append(access, others...), vars.Read(&k.initVar), vars.Overwrite(&k.roundVar))
	verb := verbPush
	if p.answerTo == answerToDst {
		verb = verbPushPull
	}
	p.submitOp(ctx, p, k.callNameLocked(verb), p.whereToPrepare(), access)
}

func (p *pushCall) whereToPrepare() preparation {
	switch {
	case staging.AnyOnDevice(p.values...) || staging.AnyOnDevice(p.indices):
		return prepareOnCopyQueue
	case len(p.values) > 1 || p.indices != nil || p.core.compresses(p.entry):
		return prepareOnWorker
	}
	return prepareAtOnce
}

func (p *pushCall) prepare() (agree.Offer, error) {
	e := p.entry
	p.core.status.progress.NoteUpdates(p.clock - 1)
	p.requests, p.asks = p.inline.requests[:], p.inline.asks[:]
	if len(e.shares) > 1 {
		p.requests, p.asks = make([]mesh.Outgoing, len(e.shares)), make([]protocol.Push, len(e.shares))
	}
	for i, sh := range e.shares {
		p.asks[i] = protocol.Push{Key: e.key.name, Clock: p.clock, Pulls: p.answerTo != noAnswer}
		p.requests[i].Server, p.requests[i].Priority, p.requests[i].Ask = sh.server, p.priority, &p.asks[i]
		if p.answerTo != noAnswer {
			p.requests[i].Answer = sh.Of(p.answer()).Bytes()
		}
	}
	offer := agree.Offer{Bytes: e.bytes, Choice: int(p.core.mode.routeOf(p))}
	switch {
	case p.indices != nil:
		return offer, p.packRows()
	case route(offer.Choice) == byDevices:
		p.sum = p.values[0].Buffer()
		return offer, staging.Prepare(p.sum)
	}
	return offer, p.addValues()
}

// answer returns the memory for the value that the round leaves, if the push pulls.
func (p *pushCall) answer() tensor.Buffer {
	if p.answerTo == answerToHostCopy {
		return p.entry.ensureHostCopy()
	}
	return p.dst.Buffer()
}

func (p *pushCall) addValues() error {
	e := p.entry
	switch {
	case p.preparation == prepareOnCopyQueue:
		p.sum = e.ensureHostCopy()
		if err := downloadSum(p.core.copyContext, p.sum, p.values); err != nil {
			return err
		}
	case len(p.values) > 1:
		addends := make([][]byte, len(p.values))
		for i, value := range p.values {
			addends[i] = value.Buffer().Bytes()
		}
		p.sum = e.ensureHostCopy()
		kernel.Reduce(e.DType, kernel.Sum, [][]byte{p.sum.Bytes()}, addends)
	default:
		p.sum = p.values[0].Buffer()
	}
	if p.core.compresses(e) {
		return e.residual.checkFinite(tensor.Elements[float32](p.sum))
	}
	for i, sh := range e.shares {
		p.requests[i].Body = sh.Of(p.sum).Bytes()
	}
	return nil
}

// downloadSum adds values that may be anywhere, a piece of each at a time, so that only their sum is ever whole on the host.
func downloadSum(ctx context.Context, sum tensor.Buffer, values []*tensor.Tensor) error {
	if err := staging.PrepareTensors(values...); err != nil {
		return err
	}
	operands, addends := make([]staging.Operand, len(values)), make([][]byte, len(values))
	for i, value := range values {
		operands[i] = staging.In(value.Buffer())
	}
	// The values share the bytes of a round. Pieces of whole blocks keep each element at its place in the kernel's vectors.
	const blockElements = 8 << 10
	length := max(staging.PieceLength(sum.DType())/len(values)/blockElements, 1) * blockElements
	return staging.Pieces(ctx, sum.Len(), length, operands, func(from, to int, pieces []tensor.Buffer) error {
		for i, piece := range pieces {
			addends[i] = piece.Bytes()
		}
		kernel.Reduce(sum.DType(), kernel.Sum, [][]byte{sum.Slice(from, to).Bytes()}, addends)
		return nil
	})
}

func (p *pushCall) proceed(a agreement) { p.core.mode.deliverPush(p, a) }

func (p *pushCall) send(serial int) {
	p.wasSent = true
	for i := range p.asks {
		p.asks[i].Serial = serial
	}
	if p.indices != nil || !p.core.compresses(p.entry) {
		p.core.send(p.requests, p.onAnswers)
		return
	}
	// This changes the residual, and so has waited until the round is certain.
	withoutBlocking(p.entry.bytes, func() {
		scheme := p.core.cfg.Compression.scheme
		for i, sh := range p.entry.shares {
			p.asks[i].Encoding = summation.Encoding{Compression: scheme}
			p.requests[i].Body = p.entry.residual.encode(scheme, tensor.Elements[float32](p.sum), sh.Span)
		}
		p.core.send(p.requests, p.onAnswers)
	})
}

func (p *pushCall) afterFailure() {
	if !p.wasSent {
		p.core.mode.noteUnsentPush(p)
	}
}
