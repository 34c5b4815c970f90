package backend

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// A call of a library takes these steps.
//
//  1. The ranks vote through the host back end, and the call is declined unless all take it.
//  2. At the first call they open their communicators.
//  3. Each starts the call, and waits for its callback or its fault.
//
// Steps 2 and 3 are the library's code, which may hang for ever once a rank has failed. So each runs on a goroutine of its
// own, while the caller waits in the tree until all ranks have finished it. That wait is how news of an abort or a loss comes.
//
// A rank whose call fails first tells the others, and only then stops its library. They so hear the true cause before their
// own libraries complain of this rank, and do not wait for an Abort that hangs.

// offer returns errors.ErrUnsupported if the ranks leave the call to others.
func (b *libraryBackend) offer(ctx context.Context, call Call) error {
	d := call.device()
	if d == nil && !b.library.TakesMemoryOf(nil) {
		return errors.ErrUnsupported // All ranks know this, so host data pays for no vote.
	}
	b.callMu.Lock()
	defer b.callMu.Unlock()
	owner := b.owners[locationOf(d)]
	taken, err := b.tree.vote(ctx, b.takes(ctx, call) && (owner == nil || owner.device == d))
	if err == nil && !taken {
		return errors.ErrUnsupported
	}
	if err == nil && owner == nil {
		owner = &communicatorOwner{device: d}
		b.owners[locationOf(d)] = owner
		err = b.open(ctx, owner)
	}
	if err != nil {
		return b.failLocked(ctx, locationOf(d), err)
	}
	if err := b.runLocked(ctx, owner, call); err != nil {
		return b.failLocked(ctx, locationOf(d), err, call.Dst, call.Src)
	}
	return nil
}

func (b *libraryBackend) takes(ctx context.Context, call Call) bool {
	needsRankOrder := call.dependsOnOrder() && (b.job.RankOrder || asksForRankOrder(ctx))
	if needsRankOrder && !b.library.AddsInRankOrder {
		return false
	}
	return b.library.TakesMemoryOf(call.device()) && (b.library.Supports == nil || b.library.Supports(call))
}

var errOpened = errors.New("it has finished opening its communicator")

// open gives the library's Swap a group of its own, because the tree waits on the lanes of this one meanwhile.
func (b *libraryBackend) open(ctx context.Context, owner *communicatorOwner) error {
	swapping, err := b.Backend.Split(ctx, everyone(b.job.Size))
	if err != nil {
		return err
	}
	job := b.job
	job.Swap = SwapThrough(swapping)
	err = b.supervise(ctx, owner, "Open", func(ctx context.Context) error {
		communicator, err := b.library.Open(ctx, job, owner.device)
		if err != nil {
			return err
		}
		if communicator == nil {
			return errors.New("it returned no communicator and no error")
		}
		owner.communicator = communicator
		return nil
	})
	if err != nil {
		b.tellOthers(ctx, err) // or they could hear first that this rank has left the other group
		_ = swapping.Close(Lost(b.job.Rank, err))
		return err
	}
	return swapping.Close(Lost(b.job.Rank, errOpened))
}

func (b *libraryBackend) runLocked(ctx context.Context, owner *communicatorOwner, call Call) error {
	// The library may be left behind, and its caller reuses the counts.
	call.DstCounts, call.SrcCounts = slices.Clone(call.DstCounts), slices.Clone(call.SrcCounts)
	given, copied := call, owner.device == nil && !b.library.AlwaysStops
	if copied {
		given = b.hostCopies.of(call, b.job.Rank)
	}
	err := b.supervise(ctx, owner, call.Collective.String(), func(ctx context.Context) error {
		return owner.startAndWait(ctx, given)
	})
	onlyRead := call.Collective == Broadcast && call.Root == b.job.Rank
	if err == nil && copied && !onlyRead {
		copy(call.Dst.Bytes(), given.Dst.Bytes())
	}
	return err
}

// supervise runs the library's code, and returns when that has succeeded on all ranks, or at the first news of a failure.
// The code may then still be running, with a context that has ended.
func (b *libraryBackend) supervise(ctx context.Context, owner *communicatorOwner, name string, code func(context.Context) error) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	work := startPluginCall("the library's "+name, func() error { return code(running) })
	owner.latest = work
	return b.tree.awaitAll(ctx, work)
}

// failLocked ends the group and its communicator, and returns the call's error. lent are the buffers that the library has
// been given.
func (b *libraryBackend) failLocked(ctx context.Context, at location, err error, lent ...tensor.Buffer) error {
	b.tellOthers(ctx, err)
	b.hostCopies = hostCopies{}
	if blame := BlameOf(err); !blame.Aborted && !blame.Lost && errors.Is(err, device.ErrLost) {
		staging.Lose(err, lent...) // This rank's library has found the loss, of which the device may not know.
	}
	if stuck := b.takeOwnerLocked(at).abort(b.library.stopTimeout()); stuck != nil {
		// The library may yet write to the buffers, whoever has their memory by then. No op can trust the device any more.
		staging.Lose(stuck, lent...)
		err = fmt.Errorf("%w; %v", err, stuck) //nolint:errorlint // the blame is for the first
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return DecodeError(EncodeError(err)) // This drops that sentinel, which would pass for a call that all have declined.
	}
	return err
}

// tellOthers aborts the host back end with the error that collective.Group would choose. It cannot be left to the group,
// which sees the error only after the library has stopped. Unlike the group, a rank that has lost another closes, which
// passes that loss along the tree with its blame.
func (b *libraryBackend) tellOthers(ctx context.Context, err error) {
	abort := func(cause error) { b.Abort(&RankError{b.job.Rank, fmt.Errorf("%w: %w", ErrAborted, cause)}) }
	switch blame := BlameOf(err); {
	case blame.Aborted:
		b.Abort(err)
	case ctx.Err() != nil && !errors.Is(context.Cause(ctx), ctx.Err()):
		abort(fmt.Errorf("%w: %w", ctx.Err(), context.Cause(ctx)))
	case ctx.Err() != nil:
		abort(context.Cause(ctx))
	case blame.Lost:
		_ = b.Backend.Close(err) // The call has an error already.
	default:
		abort(err)
	}
}
