package backend

import (
	"context"
	"errors"
	"sync"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/tensor"
)

// Over returns a back end that gives the library the collectives that it takes, and does all else through host, which it
// takes over. All ranks call it, and it sends nothing. Of job it keeps RankOrder and Network, for [Library.Open].
//
// A rank that waits for the library hears through host of an abort and of a lost rank, and then aborts its communicator. A
// call succeeds only once the library has finished it on all ranks.
//
// It panics if the library lacks TakesMemoryOf or Open, or has a negative AbortTimeout.
func (l Library) Over(host Backend, job Job) Backend {
	if err := l.check(); err != nil {
		panic(err)
	}
	job.Rank, job.Size, job.Swap = host.Rank(), host.Size(), nil
	b := &libraryBackend{Backend: host, library: l, job: job, tree: newTree(host)}
	return b.withMethodsOfHost()
}

// Factory returns a factory for a [Driver], which opens a host back end and puts the library [Library.Over] it.
// collective.OpenBuiltIn is the usual openHost.
func (l Library) Factory(openHost Factory) Factory {
	return func(ctx context.Context, job Job) (Backend, error) {
		if err := l.check(); err != nil {
			return nil, err
		}
		host, err := openHost(ctx, job)
		if err != nil {
			return nil, err
		}
		return l.Over(host, job), nil
	}
}

func (l Library) check() error {
	if l.TakesMemoryOf == nil || l.Open == nil {
		return errors.New("backend: a Library needs TakesMemoryOf and Open")
	}
	if l.AbortTimeout < 0 {
		return errors.New("backend: a Library's AbortTimeout is negative: for no limit, set AlwaysStops")
	}
	return nil
}

// libraryBackend is a library over its host back end, from which it has Rank, Size, Exchange and Abort. Abort needs nothing
// more, since a call in the library always waits on the host back end too.
type libraryBackend struct {
	Backend
	library Library
	job     Job
	tree    tree

	// callMu is held during a call of the library, and guards the rest.
	callMu     sync.Mutex
	owners     [locations]*communicatorOwner // nil before the first call, and after the communicator's end
	hostCopies hostCopies
}

// location is where the buffers of a call live. It is the same on all ranks, so all use the same communicator.
type location int

const (
	onHost location = iota
	onDevice
	locations
)

func locationOf(d *device.Device) location {
	if d == nil {
		return onHost
	}
	return onDevice
}

// takeOwnerLocked returns the owner of a communicator that is to end, or nil.
func (b *libraryBackend) takeOwnerLocked(at location) *communicatorOwner {
	owner := b.owners[at]
	b.owners[at] = nil
	return owner
}

// These are the ways in which local and shm spare package collective a round or a copy. That package declares them too,
// so that they stay out of the API, and its TestALibraryKeepsTheShortcutsOfItsHost fails if the two differ.
type (
	shortExchanger interface {
		ExchangeShort(ctx context.Context, sends, recvs []Message) error
	}
	transposer interface {
		Transpose(ctx context.Context, dst, src [][]byte) error
		Lends() bool
	}
)

// withMethodsOfHost keeps those optional methods of the host back end that cannot decline. A back end whose ranks share
// memory has them all on one host, so it is no LocalRanker.
func (b *libraryBackend) withMethodsOfHost() Backend {
	ranker, isRanker := b.Backend.(LocalRanker)
	short, isShort := b.Backend.(shortExchanger)
	transposing, isTransposer := b.Backend.(transposer)
	switch {
	case isRanker:
		return &struct {
			*libraryBackend
			LocalRanker
		}{b, ranker}
	case isShort && isTransposer:
		return &struct {
			*libraryBackend
			shortExchanger
			transposer
		}{b, short, transposing}
	case isShort:
		return &struct {
			*libraryBackend
			shortExchanger
		}{b, short}
	}
	return b
}

func (b *libraryBackend) Split(ctx context.Context, ranks []int) (Backend, error) {
	host, err := b.Backend.Split(ctx, ranks)
	if err != nil || host == nil {
		return nil, err
	}
	return b.library.Over(host, b.job), nil
}

// Close ends the host back end first, which fails a call under way.
func (b *libraryBackend) Close(cause error) error {
	err := b.Backend.Close(cause)
	b.callMu.Lock()
	defer b.callMu.Unlock()
	b.hostCopies = hostCopies{}
	for at := range locations {
		err = errors.Join(err, b.takeOwnerLocked(at).close(b.library.stopTimeout()))
	}
	return err
}

// TakesMemoryOf counts the host back end's own collectives only for host memory.
func (b *libraryBackend) TakesMemoryOf(d *device.Device) bool {
	return b.library.TakesMemoryOf(d) || (d == nil && b.hostTakesHostMemory())
}

func (b *libraryBackend) hostTakesHostMemory() bool {
	taker, ok := b.Backend.(MemoryTaker)
	return !ok || taker.TakesMemoryOf(nil)
}

// AddsInRankOrder tells package collective that a call whose context asks for that order gets it, or is declined.
func (*libraryBackend) AddsInRankOrder() {}

func asksForRankOrder(ctx context.Context) bool { return ctx.Value(ctxkey.RankOrder{}) != nil }

// route offers a call to the library, and then to the host back end's own collective of type Native, if it has one.
func route[Native any](ctx context.Context, b *libraryBackend, call Call, callHost func(Native) error) error {
	if err := b.offer(ctx, call); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	if native, ok := b.Backend.(Native); ok && call.device() == nil && b.hostTakesHostMemory() {
		return callHost(native)
	}
	return errors.ErrUnsupported
}

func (b *libraryBackend) AllReduce(ctx context.Context, dst, src tensor.Buffer, op ReduceOp) error {
	call := Call{Collective: AllReduce, Dst: dst, Src: src, Op: op}
	return route(ctx, b, call, func(host AllReducer) error {
		if _, promises := host.(interface{ AddsInRankOrder() }); !promises && asksForRankOrder(ctx) {
			return errors.ErrUnsupported
		}
		return host.AllReduce(ctx, dst, src, op)
	})
}

func (b *libraryBackend) Broadcast(ctx context.Context, buf tensor.Buffer, root int) error {
	call := Call{Collective: Broadcast, Dst: buf, Src: buf, Root: root}
	return route(ctx, b, call, func(host Broadcaster) error { return host.Broadcast(ctx, buf, root) })
}

func (b *libraryBackend) AllGather(ctx context.Context, buf tensor.Buffer, counts []int) error {
	call := Call{Collective: AllGather, Dst: buf, Src: staging.Part(buf, counts, b.job.Rank), DstCounts: counts}
	return route(ctx, b, call, func(host AllGatherer) error { return host.AllGather(ctx, buf, counts) })
}

func (b *libraryBackend) ReduceScatter(ctx context.Context, dst, src tensor.Buffer, counts []int, op ReduceOp) error {
	call := Call{Collective: ReduceScatter, Dst: dst, Src: src, SrcCounts: counts, Op: op}
	return route(ctx, b, call, func(host ReduceScatterer) error { return host.ReduceScatter(ctx, dst, src, counts, op) })
}

func (b *libraryBackend) AllToAll(ctx context.Context, dst, src tensor.Buffer, dstCounts, srcCounts []int) error {
	call := Call{Collective: AllToAll, Dst: dst, Src: src, DstCounts: dstCounts, SrcCounts: srcCounts}
	return route(ctx, b, call, func(host AllToAller) error { return host.AllToAll(ctx, dst, src, dstCounts, srcCounts) })
}
