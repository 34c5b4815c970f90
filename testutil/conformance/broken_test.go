//go:build !race

// Several of these plugins race on purpose.

package conformance_test

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil/conformance"
)

type messages = []backend.Message

// broken is a good back end with some of its methods replaced. Each is given the good one.
type broken struct {
	backend.Backend
	exchange func(ctx context.Context, b *broken, sends, recvs messages) error
	split    func(ctx context.Context, b *broken, ranks []int) (backend.Backend, error)
	abort    func(b *broken, cause error)
	close    func(b *broken, cause error) error
	mu       *sync.Mutex
}

func (b *broken) Exchange(ctx context.Context, sends, recvs messages) error {
	if b.exchange != nil {
		return b.exchange(ctx, b, sends, recvs)
	}
	return b.Backend.Exchange(ctx, sends, recvs)
}

func (b *broken) Split(ctx context.Context, ranks []int) (backend.Backend, error) {
	if b.split != nil {
		return b.split(ctx, b, ranks)
	}
	return b.Backend.Split(ctx, ranks)
}

func (b *broken) Abort(cause error) {
	if b.abort != nil {
		b.abort(b, cause)
	} else {
		b.Backend.Abort(cause)
	}
}

func (b *broken) Close(cause error) error {
	if b.close != nil {
		return b.close(b, cause)
	}
	return b.Backend.Close(cause)
}

type wrapper = func(backend.Backend) backend.Backend

func with(fault broken) wrapper {
	return func(good backend.Backend) backend.Backend {
		b := fault
		b.Backend, b.mu = good, new(sync.Mutex)
		return &b
	}
}

// after has a fault that follows a good exchange.
func after(fault func(sends, recvs messages)) wrapper {
	return with(broken{exchange: func(ctx context.Context, b *broken, sends, recvs messages) error {
		defer fault(sends, recvs)
		return b.Backend.Exchange(ctx, sends, recvs)
	}})
}

func exchanging(fn func(ctx context.Context, b *broken, sends, recvs messages) error) wrapper {
	return with(broken{exchange: fn})
}

// reducer has a native all-reduce, which is given every rank's source.
type reducer struct {
	backend.Backend
	reduce func(rank int, dst, src tensor.Buffer, op kernel.Op, all [][]byte)
}

func (r reducer) AllReduce(ctx context.Context, dst, src tensor.Buffer, op backend.ReduceOp) error {
	all := tensor.NewBuffer(src.DType(), r.Size()*src.Len())
	err := collective.New(r.Backend).AllGather(ctx, all, src)
	r.reduce(r.Rank(), dst, src, kernel.Op(op), slices.Collect(slices.Chunk(all.Bytes(), len(src.Bytes()))))
	return err
}

func reducing(fn func(rank int, dst, src tensor.Buffer, op kernel.Op, all [][]byte)) wrapper {
	return func(b backend.Backend) backend.Backend { return reducer{b, fn} }
}

func into(dst tensor.Buffer, op kernel.Op, all [][]byte) {
	kernel.Reduce(dst.DType(), op, [][]byte{dst.Bytes()}, all)
}

type rootless struct{ backend.Backend }

func (r rootless) Broadcast(ctx context.Context, buf tensor.Buffer, _ int) error {
	return collective.New(r.Backend).Broadcast(ctx, buf, 0)
}

type shifted struct{ backend.Backend }

func (s shifted) Rank() int { return s.Backend.Rank() + 1 }

var (
	forever = make(chan struct{})
	leaked  sync.Map
)

var brokenPlugins = []struct {
	fault, found, rule string
	wrap               wrapper
}{
	{"counts ranks from 1", "door/order", "Rank and Size", func(b backend.Backend) backend.Backend { return shifted{b} }},
	{"drops the tail of a large message", "door/large", "fills the k-th receive", after(func(_, recvs messages) {
		clear(recvs[0].Data[len(recvs[0].Data)&^0xffff:])
	})},
	{"swaps two ranks", "door/order", "fills the k-th receive", exchanging(func(ctx context.Context, b *broken, sends, recvs messages) error {
		for i := range recvs {
			if b.Rank() == 0 {
				recvs[i].Peer = 3 - recvs[i].Peer
			}
		}
		return b.Backend.Exchange(ctx, sends, recvs)
	})},
	{"reorders messages", "door/order", "fills the k-th receive", exchanging(func(ctx context.Context, b *broken, sends, recvs messages) error {
		slices.Reverse(sends)
		return b.Backend.Exchange(ctx, sends, recvs)
	})},
	{"uses its source as scratch", "door/order", "source is not changed", after(func(sends, _ messages) { clear(sends[0].Data) })},
	{"hangs on an empty message", "door/empty", "no call hangs", exchanging(func(ctx context.Context, b *broken, sends, recvs messages) error {
		return b.Backend.Exchange(ctx, slices.DeleteFunc(sends, func(m backend.Message) bool { return len(m.Data) == 0 }), recvs)
	})},
	{"indexes an empty call", "door/empty", "no call panics", after(func(sends, _ messages) { _ = sends[0] })},
	{"sends before it receives", "door/large", "no call hangs", exchanging(func(ctx context.Context, b *broken, sends, recvs messages) error {
		return errors.Join(b.Backend.Exchange(ctx, sends, nil), b.Backend.Exchange(ctx, nil, recvs))
	})},
	{"has one lock for all lanes", "door/concurrency", "no call hangs", exchanging(func(ctx context.Context, b *broken, sends, recvs messages) error {
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.Backend.Exchange(ctx, sends, recvs)
	})},
	{"sends after it has returned", "door/buffers", "fills the k-th receive", exchanging(func(ctx context.Context, b *broken, sends, recvs messages) error {
		b.mu.Lock() // The next call waits for this one.
		if len(sends) == 0 || len(sends[0].Data) != 3000 {
			defer b.mu.Unlock()
			return b.Backend.Exchange(ctx, sends, recvs)
		}
		sends = slices.Clone(sends)
		go func() {
			defer b.mu.Unlock()
			_ = b.Backend.Exchange(ctx, sends, nil)
		}()
		return nil
	})},
	{"keeps its place by reslicing", "door/order", "source is not changed", after(func(sends, _ messages) {
		sends[0].Data = sends[0].Data[len(sends[0].Data):]
	})},
	{"appends to a receive", "door/order", "outside its buffers", after(func(_, recvs messages) { _ = append(recvs[0].Data, 0) })},
	{"skips zeros", "door/contents", "fills the k-th receive", after(func(_, recvs messages) {
		if !slices.ContainsFunc(recvs[0].Data, func(b byte) bool { return b != 0 }) {
			recvs[0].Data[0] = 1
		}
	})},
	{"keeps a receive posted after cancellation", "door/cancel", "used after its call", exchanging(func(ctx context.Context, b *broken, sends, recvs messages) error {
		var result callback.Future
		callback.Go(result.Done, func() error { return b.Backend.Exchange(context.WithoutCancel(ctx), sends, recvs) })
		return result.Wait(ctx)
	})},
	{"ignores its context", "door/cancel", "no call hangs", exchanging(func(ctx context.Context, b *broken, sends, recvs messages) error {
		return b.Backend.Exchange(context.WithoutCancel(ctx), sends, recvs)
	})},
	{"swallows errors", "door/abort", "fills the k-th receive", exchanging(func(ctx context.Context, b *broken, sends, recvs messages) error {
		_ = b.Backend.Exchange(ctx, sends, recvs)
		return nil
	})},
	{"loses the cause of an abort", "door/abort", "Abort fails", with(broken{abort: func(b *broken, _ error) { b.Backend.Abort(backend.ErrAborted) }})},
	{"aborts on close", "door/close", "before it closed", with(broken{close: func(b *broken, cause error) error {
		b.Backend.Abort(cause)
		return nil
	}})},
	{"sorts the ranks of a split", "door/split", "in their order", with(broken{split: func(ctx context.Context, b *broken, ranks []int) (backend.Backend, error) {
		return b.Backend.Split(ctx, slices.Sorted(slices.Values(ranks)))
	}})},
	{"leaks a goroutine", "door/order", "no goroutine", func(b backend.Backend) backend.Backend {
		go func() { <-forever }()
		return b
	}},
	{"sums by multiplying its own value", "collectives/allreduce", "serial oracle", reducing(func(rank int, dst, _ tensor.Buffer, op kernel.Op, all [][]byte) {
		into(dst, op, slices.Repeat(all[rank:rank+1], len(all)))
	})},
	{"sums whatever the op", "collectives/allreduce", "serial oracle", reducing(func(_ int, dst, _ tensor.Buffer, _ kernel.Op, all [][]byte) {
		into(dst, kernel.Sum, all)
	})},
	{"reduces in its source", "collectives/allreduce", "source is not changed", reducing(func(_ int, dst, src tensor.Buffer, op kernel.Op, all [][]byte) {
		into(src, op, all)
		copy(dst.Bytes(), src.Bytes())
	})},
	{"adds backwards", "collectives/rankorder", "rank order", reducing(func(_ int, dst, _ tensor.Buffer, op kernel.Op, all [][]byte) {
		slices.Reverse(all)
		into(dst, op, all)
	})},
	{"adds from its own rank on", "collectives/samebits", "identical results", reducing(func(rank int, dst, _ tensor.Buffer, op kernel.Op, all [][]byte) {
		into(dst, op, slices.Concat(all[rank:], all[:rank]))
	})},
	{"always broadcasts from rank 0", "collectives/broadcast", "serial oracle", func(b backend.Backend) backend.Backend { return rootless{b} }},
	{"leaks a descriptor", "door/order", "no descriptor", func(b backend.Backend) backend.Backend {
		file, err := os.Open(os.DevNull)
		leaked.Store(file, err)
		return b
	}},
}

func optionsFor(rule string) conformance.Options {
	if strings.Contains(rule, "hangs") {
		return conformance.Options{Seed: 7, Timeout: 300 * time.Millisecond}
	}
	return conformance.Options{Seed: 7}
}

func TestBrokenBackEndsAreRejected(t *testing.T) {
	for _, p := range brokenPlugins {
		t.Run(p.fault, func(t *testing.T) {
			if p.rule == "no descriptor" && runtime.GOOS != "linux" {
				t.Skip("descriptors are counted only on Linux")
			}
			err := caseNamed(t, p.found).Run(t.Context(), func(ctx context.Context, job backend.Job) (backend.Backend, error) {
				b, err := local.Open(ctx, job)
				return p.wrap(b), err
			}, 3, optionsFor(p.rule))
			requireViolation(t, err, p.rule)
			require.ErrorContains(t, err, "seed 7")
		})
	}
}
