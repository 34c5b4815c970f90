package backend

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/varflow/varflow/internal/sched/recording"
)

// Reconnect implements Split for a transport that has none. It opens the new group from nothing, as the first was
// opened, with the start-up bytes going through parent. It keeps job's settings, and fills in Rank, Size and Swap.
func Reconnect(ctx context.Context, parent Backend, ranks []int, job Job, open Factory) (Backend, error) {
	if err := recording.Forbid(ctx, "backend.Reconnect"); err != nil {
		return nil, err
	}
	if len(ranks) == 0 {
		return nil, nil
	}
	job.Rank, job.Size, job.Swap = slices.Index(ranks, parent.Rank()), len(ranks), swapAmong(parent, ranks)
	b, err := open(ctx, job)
	if err != nil {
		return nil, err
	}
	// No rank returns before all have opened, so one that leaves parent while another opens has not just finished first.
	// The byte is there because a transport need not wait for an empty message.
	if _, err := job.Swap(ctx, []byte{0}); err != nil {
		_ = b.Close(err) // the first error says more
		return nil, err
	}
	return b, nil
}

// Watch returns open for a call of [Reconnect] with these ranks. It gives up as soon as one of them is lost or the group
// ends, where open alone would wait for a connection that never comes.
func (m *Monitor) Watch(ranks []int, open Factory) Factory {
	return func(ctx context.Context, job Job) (Backend, error) {
		var watchers sync.WaitGroup
		defer watchers.Wait()
		watched, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		for _, rank := range ranks {
			if p := m.peers[rank]; p != nil {
				watchers.Go(func() {
					select {
					case <-p.left:
					case <-m.aborting:
					case <-watched.Done():
						return
					}
					cancel(m.Err(rank))
				})
			}
		}
		b, err := open(watched, job)
		if err != nil && ctx.Err() == nil {
			err = cmp.Or(context.Cause(watched), err)
		}
		return b, err
	}
}

// SwapThrough returns a Job.Swap for all ranks of b, so that one back end can start another.
func SwapThrough(b Backend) func(ctx context.Context, mine []byte) ([][]byte, error) {
	return swapAmong(b, everyone(b.Size()))
}

func everyone(size int) []int {
	ranks := make([]int, size)
	for rank := range ranks {
		ranks[rank] = rank
	}
	return ranks
}

// swapAmong returns a Job.Swap for some ranks of b, among which b's own must be.
func swapAmong(b Backend, ranks []int) func(context.Context, []byte) ([][]byte, error) {
	exchange := func(ctx context.Context, mine []byte, theirs [][]byte) error {
		var sends, recvs []Message
		for i, rank := range ranks {
			if rank == b.Rank() {
				copy(theirs[i], mine)
			} else {
				sends, recvs = append(sends, Message{rank, mine}), append(recvs, Message{rank, theirs[i]})
			}
		}
		return b.Exchange(ctx, sends, recvs)
	}
	return func(ctx context.Context, mine []byte) ([][]byte, error) {
		if err := recording.Forbid(ctx, "Job.Swap"); err != nil {
			return nil, err
		}
		all := slices.Collect(slices.Chunk(make([]byte, 8*len(ranks)), 8))
		if err := exchange(ctx, binary.LittleEndian.AppendUint64(nil, uint64(len(mine))), all); err != nil {
			return nil, err
		}
		for i, length := range all {
			size := binary.LittleEndian.Uint64(length)
			if size > MaxSwapBytes {
				return nil, fmt.Errorf("rank %d has %d bytes of start-up data: the limit is %d", i, size, MaxSwapBytes)
			}
			all[i] = make([]byte, size)
		}
		return all, exchange(ctx, mine, all)
	}
}
