package horovod

import (
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/data/kernel"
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
	dtype        tensor.DType // on the wire
	root, active int
	// use keeps apart the uses for which ranks stand in, since those may not be the same ranks.
	use *task
}

// pack is one transfer of a plan: pieces that go through the fusion buffer together, or a single one that does not.
type pack struct {
	fusionKey
	pieces []piece
	fused  bool
	n      int // elements in all
}

// piece is n elements of one of a task's tensors. A task of a kind that is never fused has one piece, of no elements.
type piece struct {
	task    *task
	tensor  int
	from, n int
}

// source and destination are for the kinds whose tensors are alike: all-reduces and broadcasts.
func (p *piece) source() tensor.Buffer { return p.of(p.task.source(p.tensor)) }

func (p *piece) destination() tensor.Buffer { return p.of(p.task.destination(p.tensor)) }

func (p *piece) of(whole tensor.Buffer) tensor.Buffer {
	return kernel.SliceIfAny(whole, p.from, p.from+p.n)
}

func (p *pack) add(next piece) {
	p.pieces = append(p.pieces, next)
	p.n += next.n
	next.task.piecesLeft++
}

// endTasks ends those that the pack has completed. Only a pack that is all of its task may have failed.
func (p *pack) endTasks(outcome error) {
	for i := range p.pieces {
		t := p.pieces[i].task
		t.piecesLeft--
		if t.piecesLeft == 0 {
			t.end(outcome)
		}
	}
}

// planner divides a batch into packs, in the order of their first tensors. It goes by the signatures alone, so all ranks
// get the same plan. The zero value is ready to use.
type planner struct {
	packs []pack
	open  map[fusionKey]int // the pack that is being filled
	last  int               // the pack that was filled last, which saves most lookups
}

// plan returns packs that are valid until reset.
func (p *planner) plan(tasks []task) []pack {
	for i := range tasks {
		t := &tasks[i]
		if t.fusible() {
			for tensor := range t.layouts {
				p.addTensor(t, tensor)
			}
		}
		if t.piecesLeft == 0 {
			p.start(fusionKey{}).add(piece{task: t})
		}
	}
	return p.packs
}

func (t *task) fusible() bool {
	return (t.kind == kindAllReduce && t.op != Adasum) || t.kind == kindBroadcast || t.kind.shared()
}

func (p *planner) addTensor(t *task, i int) {
	l := &t.layouts[i]
	key := fusionKey{kind: t.kind, op: t.op, root: t.root, active: t.active, dtype: l.dtype}
	if t.partial {
		key.use = t
	}
	if t.wire != 0 && (l.dtype == tensor.F32 || l.dtype == tensor.F64) {
		key.dtype = t.wire
	}
	n, size := l.len(), key.dtype.Size()
	// A postscale needs no copy, since it can be applied where the result lands.
	converts := key.dtype != l.dtype || t.prescale != 1
	if !converts && n*size >= aloneBytes {
		p.start(key).add(piece{task: t, tensor: i, n: n})
		return
	}
	for from := 0; from < n; {
		next := piece{task: t, tensor: i, from: from, n: n - from}
		if next.n*size > packBytes {
			next.n = packBytes / size
		}
		into := p.packWithRoom(key, next.n)
		into.add(next)
		into.fused = converts || len(into.pieces) > 1
		from += next.n
	}
}

func (p *planner) packWithRoom(key fusionKey, n int) *pack {
	found := len(p.open) > 0 && p.packs[p.last].fusionKey == key
	if !found {
		p.last, found = p.open[key]
	}
	if found && (p.packs[p.last].n+n)*key.dtype.Size() <= packBytes {
		return &p.packs[p.last]
	}
	if p.open == nil {
		p.open = map[fusionKey]int{}
	}
	p.last = len(p.packs)
	p.open[key] = p.last
	return p.start(key)
}

// start adds a pack, in the memory of an earlier plan's if there is one.
func (p *planner) start(key fusionKey) *pack {
	p.packs = slices.Grow(p.packs, 1)[:len(p.packs)+1]
	next := &p.packs[len(p.packs)-1]
	next.fusionKey = key
	return next
}

func (p *planner) reset() {
	for i := range p.packs {
		clear(p.packs[i].pieces)
		p.packs[i] = pack{pieces: p.packs[i].pieces[:0]}
	}
	p.packs = p.packs[:0]
	clear(p.open)
}
