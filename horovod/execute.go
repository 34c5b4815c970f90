package horovod

import (
	"context"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/tensor"
)

// task is a use on which all ranks have agreed.
type task struct{ *call }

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
		err := s.carryOut(batch)
		s.mu.Lock()
		s.batches[0], s.batches = nil, s.batches[1:]
		if err != nil {
			s.fail(err)
		}
		s.flush()
	}
}

const (
	// aloneBytes is the size from which copying a tensor costs more than the rounds that fusion would save.
	aloneBytes = 128 << 10
	// packBytes keeps the fusion buffer in cache between packing, reducing and unpacking.
	packBytes = 1 << 20
)

// fusionKey is what tensors must share to travel together.
type fusionKey struct {
	kind  kind
	op    collective.ReduceOp
	root  int
	dtype tensor.DType
}

// pack is tensors that travel together.
type pack struct {
	fusionKey
	tasks []task
	bytes int
}

// plan divides a batch into packs, in the order of their first tensors. All ranks get the same plan.
func plan(batch []task) []*pack {
	var packs []*pack
	open := map[fusionKey]*pack{}
	for _, t := range batch {
		key, size := fusionKey{t.kind, t.op, t.root, t.layouts[0].dtype}, t.bytes()
		p := open[key]
		if p == nil || size >= aloneBytes || p.bytes+size > packBytes {
			p = &pack{fusionKey: key}
			if packs = append(packs, p); size < aloneBytes {
				open[key] = p
			}
		}
		p.tasks, p.bytes = append(p.tasks, t), p.bytes+size
	}
	return packs
}

// carryOut ends every task of a batch, and returns the error of the group if that has failed.
func (s *Session) carryOut(batch []task) (failure error) {
	for _, p := range plan(batch) {
		if failure == nil {
			failure = s.transfer(p)
		}
		for _, t := range p.tasks {
			t.finish(failure)
		}
	}
	return failure
}

func (s *Session) transfer(p *pack) error {
	if len(p.tasks) == 1 {
		t := p.tasks[0]
		var src tensor.Buffer
		if t.srcs != nil {
			src = t.srcs[0].Buffer()
		}
		return s.communicate(p.fusionKey, t.dsts[0].Buffer(), src)
	}

	if s.fusion == nil {
		s.fusion = tensor.NewBuffer(tensor.U8, packBytes).Bytes()
	}
	packed := s.fusion[:0]
	for _, t := range p.tasks {
		for _, src := range t.srcs {
			packed = append(packed, src.Buffer().Bytes()...)
		}
	}
	packed = s.fusion[:p.bytes]
	buf := tensor.BufferOfBytes(p.dtype, packed)
	if err := s.communicate(p.fusionKey, buf, buf); err != nil {
		return err
	}
	for _, t := range p.tasks {
		packed = packed[copy(t.dsts[0].Buffer().Bytes(), packed):]
	}
	return nil
}

// communicate runs one collective. No op's context can cancel it, since the other ranks have begun it too.
func (s *Session) communicate(key fusionKey, dst, src tensor.Buffer) error {
	if key.kind == kindAllReduce {
		return s.data.AllReduce(context.Background(), dst, src, key.op)
	}
	if key.root == s.Rank() && !kernel.Same(dst.Bytes(), src.Bytes()) {
		copy(dst.Bytes(), src.Bytes())
	}
	return s.data.Broadcast(context.Background(), dst, key.root)
}
