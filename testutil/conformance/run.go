package conformance

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"go.uber.org/goleak"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/testutil/internal/blame"
)

// RunRank runs the case as one rank of a new group, which it opens with open and closes. All ranks call it.
func (c Case) RunRank(ctx context.Context, open backend.Factory, job backend.Job, opts Options) error {
	if err := recording.Forbid(ctx, "Case.RunRank"); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	k := &check{Options: opts, name: c.Name, ctx: ctx, rank: job.Rank, size: job.Size}
	var opened atomic.Pointer[backend.Backend]
	err := k.watch(func() {
		k.doing("opening")
		b, err := open(ctx, job)
		k.works(err)
		opened.Store(&b)
		k.require(b.Rank() == job.Rank && b.Size() == job.Size, "Rank and Size are those asked for", "it is rank %d of %d", b.Rank(), b.Size())
		k.b = b
		c.run(k)
	})
	cancel()
	if b := opened.Load(); b != nil {
		err = cmp.Or(err, k.watch(func() {
			k.doing("closing")
			k.works((*b).Close(backend.Lost(job.Rank, blame.ErrLeft)))
		}))
	}
	return err
}

// Run runs the case on size goroutines, and then looks for leaks. Nothing else in the process may start goroutines or
// open files meanwhile.
func (c Case) Run(ctx context.Context, open backend.Factory, size int, opts Options) error {
	if err := recording.Forbid(ctx, "Case.Run"); err != nil {
		return err
	}
	return c.withoutLeaks(opts, func() error {
		errs := make([]error, size)
		var ranks sync.WaitGroup
		for rank, control := range local.New(size) {
			ranks.Go(func() {
				errs[rank] = c.RunRank(ctx, open, backend.Job{Rank: rank, Size: size, Swap: backend.SwapThrough(control)}, opts)
				_ = control.Close(backend.Lost(rank, blame.ErrLeft))
			})
		}
		ranks.Wait()
		return blame.Pick(errs)
	})
}

// RunIn runs the case on a split of a job that is already running. All ranks call it, and all get the same result.
func (c Case) RunIn(ctx context.Context, world backend.Backend, opts Options) error {
	if err := recording.Forbid(ctx, "Case.RunIn"); err != nil {
		return err
	}
	split := func(ctx context.Context, job backend.Job) (backend.Backend, error) {
		return world.Split(ctx, everyone(job.Size))
	}
	var mine []byte
	if err := c.RunRank(ctx, split, backend.Job{Rank: world.Rank(), Size: world.Size()}, opts); err != nil {
		mine = backend.EncodeError(err)
	}
	ctx, cancel := context.WithTimeout(ctx, 3*opts.timeout())
	defer cancel()
	all, err := backend.SwapThrough(world)(ctx, mine)
	if err != nil {
		all = [][]byte{mine, backend.EncodeError(fmt.Errorf("%s: the ranks cannot share their results: %w", c.Name, err))}
	}
	var errs []error
	for _, encoded := range all {
		if len(encoded) > 0 {
			errs = append(errs, backend.DecodeError(encoded))
		}
	}
	return blame.Pick(errs)
}

// withoutLeaks runs fn, and if it succeeds requires that it has left no goroutine, and on Linux no descriptor.
func (c Case) withoutLeaks(opts Options, fn func() error) error {
	if r, w, err := os.Pipe(); err == nil { // starts the network poller, whose descriptors stay
		_, _ = r.Close(), w.Close()
	}
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a collection would close a leaked file
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(2 << 30))
	running, open := goleak.IgnoreCurrent(), descriptors()
	if err := fn(); err != nil {
		return err
	}
	leak := goleak.Find(running)
	if more := descriptors() - open; leak == nil && more > 0 {
		leak = fmt.Errorf("%d more descriptors are open", more)
	}
	if leak != nil {
		return &Violation{Case: c.Name, Rule: ruleNoLeak, Rank: -1, Input: "after closing", Detail: leak.Error(), Seed: opts.Seed}
	}
	return nil
}

func descriptors() int {
	entries, _ := os.ReadDir("/proc/self/fd")
	return len(entries)
}

func everyone(size int) []int {
	ranks := make([]int, size)
	for i := range ranks {
		ranks[i] = i
	}
	return ranks
}
