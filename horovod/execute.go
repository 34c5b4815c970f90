package horovod

import (
	"context"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/tensor"
)

// task is a use on which all ranks have agreed. On a rank that has joined, its call has a signature and nothing else.
type task struct {
	*call
	name    string
	active  int  // ranks that have not joined
	partial bool // some have
	steps   int  // of the plan that have yet to finish with it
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

// uncancelled is the context of every transfer. No op's own may cancel one, since the other ranks have begun it too.
var uncancelled = context.Background()

// execute carries out the batches in their order, until the session has failed and none is left.
// It returns the session's failure.
func (s *Session) execute() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		for len(s.batches) == 0 && s.failure == nil {
			s.changed.Wait()
		}
		if len(s.batches) == 0 {
			return s.failure
		}
		batch := s.batches[0]
		s.mu.Unlock()
		s.carryOut(batch)
		s.mu.Lock()
		s.batches[0], s.batches = nil, s.batches[1:]
		s.flush()
	}
}

// carryOut ends every task of a batch, with the error of the group if that has failed.
func (s *Session) carryOut(batch []task) {
	var failure error
	for _, p := range plan(batch) {
		if failure == nil {
			if failure = s.transfer(p); failure != nil {
				s.mu.Lock()
				s.fail(failure) // first, so that Err is set for whoever hears from a task
				s.mu.Unlock()
			}
		}
		for _, piece := range p.pieces {
			if piece.steps--; piece.steps == 0 {
				piece.finish(failure)
			}
		}
	}
}

func (s *Session) transfer(p *pack) error {
	if p.fused {
		return s.transferFused(p)
	}
	defer s.timeline.phase(p, phaseTransfer, s.timeline.now())
	piece := p.pieces[0]
	switch t := piece.task; {
	case t.kind == kindAllGather || t.kind == kindValue:
		return s.allGather(t)
	case t.kind == kindAllToAll:
		return s.allToAll(t)
	case t.kind == kindReduceScatter:
		return s.reduceScatter(t)
	case t.kind == kindGather:
		return s.gather(t)
	case t.kind == kindScatter:
		return s.scatter(t)
	case t.kind == kindJoin:
		return s.findNewest(t.join)
	case t.op == Adasum:
		return s.adasum(t)
	case piece.n == 0: // a barrier, or nothing to send: the agreement was all
		return nil
	case piece.dst.DType() == 0:
		piece.dst = tensor.NewBuffer(p.dtype, piece.n)
	}
	err := s.communicate(p.fusionKey, piece.dst, piece.src)
	if err == nil && piece.postscale != 1 {
		kernel.Convert(piece.dst, piece.dst, piece.postscale)
	}
	return err
}

// communicate runs an all-reduce or a broadcast. src is the zero Buffer if this rank supplies no data.
func (s *Session) communicate(key fusionKey, dst, src tensor.Buffer) error {
	if key.kind == kindAllReduce {
		return s.reduce(key.op, key.active, dst, src)
	}
	if !kernel.Same(dst.Bytes(), src.Bytes()) {
		copy(dst.Bytes(), src.Bytes())
	}
	return s.data.Broadcast(uncancelled, dst, key.root)
}

// reduce is an all-reduce over the active ranks. The others pass the zero Buffer as src.
func (s *Session) reduce(op collective.ReduceOp, active int, dst, src tensor.Buffer) error {
	partial := op == collective.Average && active < s.Size()
	if d := dst.DType(); partial && d != tensor.F32 && d != tensor.F64 {
		return s.averageExactly(active, dst, src)
	}
	if src.DType() == 0 {
		src = dst
		kernel.Identity(src, kernel.Op(op))
	}
	if !partial {
		return s.data.AllReduce(uncancelled, dst, src, op)
	}
	defer kernel.Divide(dst, active)
	return s.data.AllReduce(uncancelled, dst, src, collective.Sum)
}

// averageExactly gives every rank the active ranks' values, since in these dtypes their sum would round or overflow.
func (s *Session) averageExactly(active int, dst, src tensor.Buffer) error {
	step := max(packBytes/active/dst.DType().Size(), 1)
	all := tensor.NewBuffer(dst.DType(), active*min(step, dst.Len()))
	for from := 0; from < dst.Len(); from += step {
		out := dst.Slice(from, min(from+step, dst.Len()))
		values := all.Slice(0, active*out.Len())
		if err := s.data.AllGather(uncancelled, values, kernel.SliceIfAny(src, from, from+out.Len())); err != nil {
			return err
		}
		kernel.Reduce(dst.DType(), kernel.Average, [][]byte{out.Bytes()}, slices.Collect(slices.Chunk(values.Bytes(), len(out.Bytes()))))
	}
	return nil
}
