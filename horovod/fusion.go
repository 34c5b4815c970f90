package horovod

import (
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// transferFused moves the pieces of a pack through the fusion buffer.
//
// An all-reduce or a broadcast lays them end to end. A reduce-scatter or a gather of shares lays them out rank by rank:
// rank 0's share of each piece, then rank 1's, and so on. Each rank's shares so make one part of the buffer.
func (x *executor) transferFused(p *pack) error {
	memory := staging.As(p.dtype, x.fusion.memoryOn(x.deviceForFusing(p)))
	switch buf := memory.Slice(0, p.n); p.kind {
	case kindReduceScatter:
		return x.reduceScatterFused(p, buf, memory.Slice(memory.Len()/2, memory.Len()))
	case kindAllGatherInto:
		return x.gatherSharesFused(p, buf)
	default:
		return x.communicateFused(p, buf)
	}
}

// inPhases packs, transfers and unpacks, and tells the timeline of each. pack and unpack add to the executor's copies.
func (x *executor) inPhases(p *pack, pack func(), transfer func() error, unpack func()) error {
	start := x.timeline.now()
	pack()
	if err := x.copies.Flush(x.ctx); err != nil {
		return err
	}
	start = x.timeline.phase(p, phasePack, start)
	if err := transfer(); err != nil {
		return err
	}
	start = x.timeline.phase(p, phaseTransfer, start)
	unpack()
	err := x.copies.Flush(x.ctx)
	x.timeline.phase(p, phaseUnpack, start)
	return err
}

func (x *executor) communicateFused(p *pack, buf tensor.Buffer) error {
	each := func(move func(piece *piece, place tensor.Buffer)) {
		places := cursor{buffer: buf}
		for i := range p.pieces {
			move(&p.pieces[i], places.next(p.pieces[i].n))
		}
	}
	var src tensor.Buffer // stays zero if this rank supplies no data
	return x.inPhases(p,
		func() {
			each(func(piece *piece, place tensor.Buffer) {
				if piece.task.srcs != nil {
					x.copies.Convert(place, piece.source(), piece.task.prescale)
					src = buf
				}
			})
		},
		func() error { return x.communicate(p.fusionKey, buf, src) },
		func() {
			each(func(piece *piece, place tensor.Buffer) {
				if piece.task.dsts != nil {
					x.copies.Convert(piece.destination(), place, piece.task.postscale)
				}
			})
		})
}

// reduceScatterFused has this rank's part arrive in scratch, since a back end may need memory of its own for that.
func (x *executor) reduceScatterFused(p *pack, buf, scratch tensor.Buffer) error {
	from, to := x.ownPart(p)
	own := scratch.Slice(0, to-from)
	return x.inPhases(p,
		func() {
			places := cursor{buffer: buf}
			for rank := range x.size {
				for _, piece := range p.pieces {
					share := x.shareIn(piece.task.source(0), piece.task, rank)
					x.copies.Copy(places.next(share.Len()), share)
				}
			}
		},
		func() error { return x.group.ReduceScatter(x.ctx, own, buf, p.op) },
		func() {
			places := cursor{buffer: own}
			for _, piece := range p.pieces {
				share := piece.task.destination(0)
				x.copies.Copy(share, places.next(share.Len()))
			}
		})
}

func (x *executor) gatherSharesFused(p *pack, buf tensor.Buffer) error {
	own := buf.Slice(x.ownPart(p))
	return x.inPhases(p,
		func() {
			places := cursor{buffer: own}
			for _, piece := range p.pieces {
				share := piece.task.source(0)
				x.copies.Copy(places.next(share.Len()), share)
			}
		},
		func() error { return x.group.AllGather(x.ctx, buf, own) },
		func() {
			places := cursor{buffer: buf}
			for rank := range x.size {
				for _, piece := range p.pieces {
					share := x.shareIn(piece.task.destination(0), piece.task, rank)
					x.copies.Copy(share, places.next(share.Len()))
				}
			}
		})
}

// cursor hands out a buffer from its start, one stretch after another.
type cursor struct {
	buffer tensor.Buffer
	at     int
}

func (c *cursor) next(n int) tensor.Buffer {
	c.at += n
	return c.buffer.Slice(c.at-n, c.at)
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
func (x *executor) shareIn(whole tensor.Buffer, t *task, rank int) tensor.Buffer {
	return whole.Slice(t.layouts[0].share(rank, x.size))
}
