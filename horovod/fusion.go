package horovod

import (
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/tensor"
)

const (
	// aloneBytes is the size from which copying a tensor costs more than the rounds that fusion would save.
	aloneBytes = 128 << 10
	// packBytes keeps the fusion buffer in cache between packing, reducing and unpacking.
	packBytes = 1 << 20
)

// fusionKey is what tensors must share to travel together.
type fusionKey struct {
	kind         kind
	op           collective.ReduceOp
	root, active int
	// use keeps apart the uses for which ranks stand in, since those may not be the same ranks.
	use   *task
	dtype tensor.DType // on the wire
}

// pack is one step of a plan: pieces that go through the fusion buffer together, or a single one that does not.
type pack struct {
	fusionKey
	pieces []piece
	fused  bool
	n      int // elements in all
}

// piece is n elements of one of a task's tensors, or a whole task of another kind.
type piece struct {
	*task
	dst, src tensor.Buffer
	n        int
}

type planner struct {
	packs []*pack
	open  map[fusionKey]*pack
}

// plan divides a batch into packs, in the order of their first tensors. It goes by the signatures alone, so all ranks
// get the same plan.
func plan(batch []task) []*pack {
	p := planner{open: map[fusionKey]*pack{}}
	for n := range batch {
		t := &batch[n]
		if (t.kind == kindAllReduce && t.op != Adasum) || t.kind == kindBroadcast {
			for i := range t.layouts {
				p.addTensor(t, i)
			}
		}
		if t.steps == 0 {
			p.start(fusionKey{}).add(piece{task: t})
		}
	}
	return p.packs
}

func (p *planner) addTensor(t *task, i int) {
	l := t.layouts[i]
	key := fusionKey{kind: t.kind, op: t.op, root: t.root, active: t.active, dtype: l.dtype}
	if t.partial {
		key.use = t
	}
	if t.wire != 0 && (l.dtype == tensor.F32 || l.dtype == tensor.F64) {
		key.dtype = t.wire
	}
	n, room := l.len(), packBytes/key.dtype.Size()
	// A postscale needs no copy, since it can be applied where the result lands.
	converts := key.dtype != l.dtype || t.prescale != 1
	if !converts && n*l.dtype.Size() >= aloneBytes {
		p.start(key).add(piece{t, t.destination(i), t.source(i), n})
		return
	}
	for from := 0; from < n; from += room {
		to := min(from+room, n)
		into := p.open[key]
		if into == nil || into.n+to-from > room {
			into = p.start(key)
			p.open[key] = into
		}
		into.add(piece{t, kernel.SliceIfAny(t.destination(i), from, to), kernel.SliceIfAny(t.source(i), from, to), to - from})
		into.fused = converts || len(into.pieces) > 1
	}
}

func (p *planner) start(key fusionKey) *pack {
	p.packs = append(p.packs, &pack{fusionKey: key})
	return p.packs[len(p.packs)-1]
}

func (p *pack) add(next piece) {
	p.pieces, p.n = append(p.pieces, next), p.n+next.n
	next.steps++
}

func (s *Session) transferFused(p *pack) error {
	if s.fusion == nil {
		s.fusion = tensor.NewBuffer(tensor.U8, packBytes).Bytes()
	}
	buf := tensor.BufferOfBytes(p.dtype, s.fusion).Slice(0, p.n)
	each := func(move func(piece *piece, place tensor.Buffer)) {
		at := 0
		for i := range p.pieces {
			move(&p.pieces[i], buf.Slice(at, at+p.pieces[i].n))
			at += p.pieces[i].n
		}
	}

	start, src := s.timeline.now(), tensor.Buffer{}
	each(func(piece *piece, place tensor.Buffer) {
		if piece.src.DType() != 0 {
			kernel.Convert(place, piece.src, piece.prescale)
			src = buf
		}
	})
	start = s.timeline.phase(p, phasePack, start)
	if err := s.communicate(p.fusionKey, buf, src); err != nil {
		return err
	}
	start = s.timeline.phase(p, phaseTransfer, start)
	each(func(piece *piece, place tensor.Buffer) {
		if piece.dst.DType() != 0 {
			kernel.Convert(piece.dst, place, piece.postscale)
		}
	})
	s.timeline.phase(p, phaseUnpack, start)
	return nil
}
