package kvstore

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

var scratches sync.Pool

func borrow(dtype tensor.DType, n int) tensor.Buffer {
	size := n * dtype.Size()
	if b, ok := scratches.Get().(*[]byte); ok && cap(*b) >= size && cap(*b) <= 2*size {
		return tensor.BufferOfBytes(dtype, (*b)[:size])
	}
	return tensor.NewBuffer(dtype, n)
}

func giveBack(b tensor.Buffer) {
	if bytes := b.Bytes(); len(bytes) > inlineBytes {
		scratches.Put(&bytes)
	}
}

// apply adds the pushes in their order, and gives the sum to the updater. If any does not arrive, nothing changes.
func (s *server) apply(p *part, pushes []*exchange) error {
	if err := checkSummable(p.key, p.dtype); err != nil {
		return err
	}
	need := int64(min(3*p.n*kernel.Wide(p.dtype).Size(), scratchBytes))
	if err := s.room.Acquire(s.ctx, need); err != nil {
		return context.Cause(s.ctx)
	}
	defer s.room.Release(need)

	start := time.Now()
	sum := borrow(p.dtype, p.n)
	defer func() { giveBack(sum) }()
	if err := p.add(sum, pushes); err != nil {
		return err
	}
	added := time.Now()
	defer func() {
		s.profile.AddSpan(trace.Span{Name: p.key, Phase: "receive", Start: start, End: added})
		s.profile.AddSpan(trace.Span{Name: p.key, Phase: "update", Start: added, End: time.Now()})
	}()

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failed != nil {
		return p.failed
	}
	total := tensor.On(new(vars.Var), sum).Reshape(p.shape...)
	if s.cfg.Updater == nil {
		p.stored, sum = total, p.stored.Buffer()
		return nil
	}
	// On a goroutine of its own, so that runtime.Goexit in the updater is an error like any other.
	var updated callback.Future
	callback.Go(updated.Done, func() error { return s.cfg.Updater.Update(s.ctx, p.key, total, p.stored) })
	if err := updated.Wait(uncancelled); err != nil {
		p.failed = fmt.Errorf("key %q: the updater failed: %w", p.key, err)
	}
	return p.failed
}

// add takes the pushes one at a time, so that its memory does not grow with the workers.
func (p *part) add(sum tensor.Buffer, pushes []*exchange) error {
	if _, err := pushes[0].dense(p, sum, true); err != nil || len(pushes) == 1 {
		return err
	}
	next, running := borrow(p.dtype, p.n), sum
	defer giveBack(next)
	if wide := kernel.Wide(p.dtype); wide != p.dtype {
		running = tensor.NewBuffer(wide, p.n)
		kernel.Convert(running, sum, 1)
		defer kernel.Convert(sum, running, 1)
	}
	for _, x := range pushes[1:] {
		values, err := x.dense(p, next, false)
		if err != nil {
			return err
		}
		kernel.Accumulate(running, values)
	}
	return nil
}

// dense returns the values of a push. They are in into if they had to travel or be decoded, or if own is set.
func (x *exchange) dense(p *part, into tensor.Buffer, own bool) (tensor.Buffer, error) {
	switch {
	case x.sparse:
		if err := p.checkSegments(x); err != nil {
			return into, err
		}
		n := 0
		for _, s := range x.segments {
			n += s.n
		}
		data, err := x.exactly(tensor.NewBuffer(p.dtype, n).Bytes())
		if err == nil {
			spread(into, data, x.segments)
		}
		return into, err
	case x.compression.bits != 0 && p.dtype == tensor.F32:
		codes, err := x.exactly(make([]byte, x.compression.size(p.n)))
		if err == nil {
			x.compression.decode(tensor.Elements[float32](into), codes)
		}
		return into, err
	case own:
		return into, x.fill(into.Bytes())
	}
	data, err := x.exactly(into.Bytes())
	if err != nil {
		return into, err
	}
	return tensor.BufferOfBytes(p.dtype, data), nil
}

// spread overwrites dst with zeros, and adds each segment of data in its place.
func spread(dst tensor.Buffer, data []byte, segments []segment) {
	clear(dst.Bytes())
	for _, s := range segments {
		size := s.n * dst.DType().Size()
		kernel.Accumulate(dst.Slice(s.from, s.from+s.n), tensor.BufferOfBytes(dst.DType(), data[:size]))
		data = data[size:]
	}
}
