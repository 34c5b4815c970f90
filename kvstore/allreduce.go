package kvstore

import (
	"context"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/scratch"
	"github.com/varflow/varflow/kvstore/internal/summation"
	"github.com/varflow/varflow/tensor"
)

// maxFusedBytes is the size up to which it pays to copy a push, so that it shares one all-reduce with others.
const maxFusedBytes = 64 << 10

// allReduceMode makes each rank the only worker of a server of its own. The workers first turn each push into the sum of all
// theirs. A key has one share, so a call has one request.
//
// Only the negotiation's executor and its transfers use the fields, and never at once.
type allReduceMode struct {
	core    *core
	fusions map[tensor.DType]*fusion // of the batch under way
	scratch scratch.Pool
	sums    deviceSums
}

func newAllReduceMode(c *core) *allReduceMode {
	return &allReduceMode{core: c, fusions: map[tensor.DType]*fusion{}}
}

func (m *allReduceMode) roles(int) roles {
	return roles{servers: []int{m.core.rank}, firstWorker: m.core.rank, servedWorkers: 1}
}

func (*allReduceMode) agreesOnPushes() bool { return true }

func (m *allReduceMode) routeOf(p *pushCall) route {
	switch {
	case p.indices != nil:
		return byRowsOfWorkers
	case m.canStayOnDevice(p):
		return byDevices
	}
	return byAllReduce
}

func (*allReduceMode) noteUnsentPush(*pushCall) {}

func (m *allReduceMode) deliverInit(i *initCall, a agreement) {
	if i.source != protocol.FromBody {
		i.send(alone)
		return
	}
	m.transferThenSend(a, i, func(ctx context.Context, g *collective.Group) error {
		if m.core.rank != 0 {
			i.value = tensor.NewBuffer(i.entry.DType, i.entry.Len())
		}
		return g.Broadcast(ctx, tensor.BufferOfBytes(tensor.U8, i.value.Bytes()), 0)
	})
}

func (m *allReduceMode) deliverPush(p *pushCall, a agreement) {
	switch {
	case route(a.choice) == byRowsOfWorkers:
		m.transferThenSend(a, p, func(ctx context.Context, g *collective.Group) error { return m.addRows(ctx, g, p) })
	case route(a.choice) == byDevices:
		m.deliverByDevices(p, a)
	case p.entry.bytes <= maxFusedBytes:
		m.fuse(p, a)
	default:
		m.transferThenSend(a, p, func(ctx context.Context, g *collective.Group) error {
			sum := p.entry.ensureHostCopy()
			mine := p.wholeValue(sum)
			p.replaceBody(summation.Encoding{}, sum.Bytes())
			return g.AllReduce(ctx, sum, mine, collective.Sum)
		})
	}
}

// sender is a call that has yet to go to the servers.
type sender interface {
	send(serial int)
	end(err error)
}

func sendUnless(err error, call sender) {
	if err != nil {
		call.end(err)
	} else {
		call.send(alone)
	}
}

func (m *allReduceMode) transferThenSend(a agreement, call sender, run func(context.Context, *collective.Group) error) {
	a.transfers.add(run, func(err error) { sendUnless(err, call) })
}

// wholeValue returns what a push gives to each element of its key. If it is a push of rows, that is written to into.
func (p *pushCall) wholeValue(into tensor.Buffer) tensor.Buffer {
	body, encoding := p.requests[0].Body, p.asks[0].Encoding
	if !encoding.Sparse {
		return tensor.BufferOfBytes(p.entry.DType, body)
	}
	clear(into.Bytes())
	values := tensor.BufferOfBytes(p.entry.DType, body[encoding.Rows*layout.RowNumberBytes:])
	p.rows.Index(p.entry.Whole()).Spread(into, values)
	return into
}

func (p *pushCall) replaceBody(encoding summation.Encoding, body []byte) {
	p.asks[0].Encoding, p.requests[0].Body = encoding, body
}

// fusion is the small pushes of one dtype in one batch.
type fusion struct {
	pushes   []*pushCall
	elements int
}

func (m *allReduceMode) fuse(p *pushCall, a agreement) {
	dtype := p.entry.DType
	f := m.fusions[dtype]
	if f == nil {
		f = new(fusion)
		m.fusions[dtype] = f
		a.transfers.add(f.allReduce, func(err error) {
			delete(m.fusions, dtype)
			for _, p := range f.pushes {
				sendUnless(err, p)
			}
		})
	}
	f.pushes = append(f.pushes, p)
	f.elements += p.entry.Len()
}

func (f *fusion) allReduce(ctx context.Context, g *collective.Group) error {
	// The server reads the sums after the batch has ended, so their memory cannot serve the next.
	all := tensor.NewBuffer(f.pushes[0].entry.DType, f.elements)
	from := 0
	for _, p := range f.pushes {
		part := all.Slice(from, from+p.entry.Len())
		from += part.Len()
		copy(part.Bytes(), p.wholeValue(part).Bytes())
		p.replaceBody(summation.Encoding{}, part.Bytes())
	}
	return g.AllReduce(ctx, all, all, collective.Sum)
}

// addRows is for a round in which every worker pushes rows. It costs what they have pushed, whatever the size of the key.
func (m *allReduceMode) addRows(ctx context.Context, g *collective.Group, p *pushCall) error {
	pushes, err := allGatherRows(ctx, g, p.asks[0].Encoding.Rows, p.requests[0].Body)
	if err != nil {
		return err
	}
	var sum summation.Summation
	if err := sum.Start(p.entry.DType, p.entry.Whole(), pushes, true, &m.scratch); err != nil {
		return err
	}
	defer sum.Release()
	if _, err := sum.Advance(); err != nil { // All bodies are at hand, so this adds everything.
		return err
	}
	index, _ := sum.Packed()
	body, values := layout.NewBody(index, p.entry.DType)
	copy(values.Bytes(), sum.Sum().Bytes())
	p.replaceBody(summation.Encoding{Sparse: true, Rows: len(index.Rows)}, body)
	return nil
}

// allGatherRows returns every worker's push of rows, given this one's.
func allGatherRows(ctx context.Context, g *collective.Group, rows int, body []byte) ([]summation.Push, error) {
	sizes := make([]int64, 2*g.Size())
	if err := g.AllGather(ctx, tensor.BufferOf(sizes), tensor.BufferOf([]int64{int64(rows), int64(len(body))})); err != nil {
		return nil, err
	}
	// Each body is padded to whole words, so that the next is aligned.
	words := func(bytes int) int { return (bytes + 7) / 8 }
	pushes, total := make([]summation.Push, g.Size()), 0
	for rank := range pushes {
		pushes[rank].Encoding = summation.Encoding{Sparse: true, Rows: int(sizes[2*rank])}
		pushes[rank].Size = int(sizes[2*rank+1])
		total += words(pushes[rank].Size)
	}
	mine, all := tensor.NewBuffer(tensor.I64, words(len(body))), tensor.NewBuffer(tensor.I64, total)
	copy(mine.Bytes(), body)
	rest := all.Bytes()
	for rank := range pushes {
		size := pushes[rank].Size
		pushes[rank].Body, rest = rest[:size], rest[8*words(size):]
	}
	return pushes, g.AllGather(ctx, all, mine)
}
