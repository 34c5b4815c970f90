package horovod

import (
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/tensor"
)

// transferFused moves the pieces of a pack through the fusion buffer.
//
// An all-reduce or a broadcast lays them end to end. A reduce-scatter or a gather of shares lays them out rank by rank:
// rank 0's share of each piece, then rank 1's, and so on. Each rank's shares so make one part of the buffer.
func (x *executor) transferFused(p *pack) error {
	if x.fusion == nil {
		// The second half takes this rank's part of a reduce-scatter, for which a back end may need memory of its own.
		x.fusion = tensor.NewBuffer(tensor.U8, 2*packBytes).Bytes()
	}
	buf := tensor.BufferOfBytes(p.dtype, x.fusion).Slice(0, p.n)
	switch p.kind {
	case kindReduceScatter:
		return x.reduceScatterFused(p, buf)
	case kindAllGatherInto:
		return x.gatherSharesFused(p, buf)
	default:
		return x.communicateFused(p, buf)
	}
}

// inPhases packs, transfers and unpacks, and tells the timeline of each.
func (x *executor) inPhases(p *pack, pack func(), transfer func() error, unpack func()) error {
	start := x.timeline.now()
	pack()
	start = x.timeline.phase(p, phasePack, start)
	if err := transfer(); err != nil {
		return err
	}
	start = x.timeline.phase(p, phaseTransfer, start)
	unpack()
	x.timeline.phase(p, phaseUnpack, start)
	return nil
}

func (x *executor) communicateFused(p *pack, buf tensor.Buffer) error {
	each := func(move func(piece *piece, place tensor.Buffer)) {
		at := 0
		for i := range p.pieces {
			move(&p.pieces[i], buf.Slice(at, at+p.pieces[i].n))
			at += p.pieces[i].n
		}
	}
	var src tensor.Buffer // stays zero if this rank supplies no data
	return x.inPhases(p,
		func() {
			each(func(piece *piece, place tensor.Buffer) {
				if piece.task.srcs != nil {
					kernel.Convert(place, piece.source(), piece.task.prescale)
					src = buf
				}
			})
		},
		func() error { return x.communicate(p.fusionKey, buf, src) },
		func() {
			each(func(piece *piece, place tensor.Buffer) {
				if piece.task.dsts != nil {
					kernel.Convert(piece.destination(), place, piece.task.postscale)
				}
			})
		})
}

func (x *executor) reduceScatterFused(p *pack, buf tensor.Buffer) error {
	from, to := x.ownPart(p)
	own := tensor.BufferOfBytes(p.dtype, x.fusion[packBytes:]).Slice(0, to-from)
	return x.inPhases(p,
		func() {
			rest := buf.Bytes()
			for rank := range x.size {
				for _, piece := range p.pieces {
					rest = rest[copy(rest, x.shareIn(piece.task.source(0), piece.task, rank)):]
				}
			}
		},
		func() error { return x.group.ReduceScatter(x.ctx, own, buf, p.op) },
		func() {
			rest := own.Bytes()
			for _, piece := range p.pieces {
				rest = rest[copy(piece.task.destination(0).Bytes(), rest):]
			}
		})
}

func (x *executor) gatherSharesFused(p *pack, buf tensor.Buffer) error {
	own := buf.Slice(x.ownPart(p))
	return x.inPhases(p,
		func() {
			rest := own.Bytes()
			for _, piece := range p.pieces {
				rest = rest[copy(rest, piece.task.source(0).Bytes()):]
			}
		},
		func() error { return x.group.AllGather(x.ctx, buf, own) },
		func() {
			rest := buf.Bytes()
			for rank := range x.size {
				for _, piece := range p.pieces {
					rest = rest[copy(x.shareIn(piece.task.destination(0), piece.task, rank), rest):]
				}
			}
		})
}

// ownPart returns where this rank's shares lie in a pack, in elements.
func (x *executor) ownPart(p *pack) (from, to int) {
	for _, piece := range p.pieces {
		first, end := piece.task.layouts[0].share(x.rank, x.size)
		from += first
		to += end
	}
	return from, to
}

// shareIn returns a rank's share of a task's whole tensor.
func (x *executor) shareIn(whole tensor.Buffer, t *task, rank int) []byte {
	return whole.Slice(t.layouts[0].share(rank, x.size)).Bytes()
}
