package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/testutil/internal/blame"
)

// RunRank runs the case as one rank of a new group, which it opens with open, once, and closes. All ranks call it.
// The ranks also wait for each other through job.Swap, so that must work until RunRank returns.
func (c Case) RunRank(ctx context.Context, open backend.Factory, job backend.Job, opts Options) error {
	if err := recording.Forbid(ctx, "Case.RunRank"); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return opts.reportSkip(c.runRank(ctx, &member{placement: asRanks, factory: open, job: job}, opts))
}

// Run runs the case on size goroutines, and then looks for leaks. Nothing else in the process may start goroutines or
// open files or sockets meanwhile.
func (c Case) Run(ctx context.Context, open backend.Factory, size int, opts Options) error {
	if err := recording.Forbid(ctx, "Case.Run"); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return opts.reportSkip(c.withoutLeaks(opts, func() error {
		errs := make([]error, size)
		var ranks sync.WaitGroup
		for rank, control := range local.New(size) {
			ranks.Go(func() {
				job := backend.Job{Rank: rank, Size: size, Swap: backend.SwapThrough(control)}
				errs[rank] = c.runRank(ctx, &member{placement: asGoroutines, factory: open, job: job}, opts)
				_ = control.Close(backend.Lost(rank, blame.ErrLeft))
			})
		}
		ranks.Wait()
		violations := slices.DeleteFunc(slices.Clone(errs), isSkip)
		return cmp.Or(blame.Pick(violations), errs[0])
	}))
}

// RunIn runs the case on a split of a job that is already running. All ranks call it, and all get the same result.
// It skips the cases that check the factory or its settings.
func (c Case) RunIn(ctx context.Context, world backend.Backend, opts Options) error {
	if err := recording.Forbid(ctx, "Case.RunIn"); err != nil {
		return err
	}
	if c.has(callsFactory) {
		return opts.reportSkip(skipped{"it needs to open the back end itself, and this job has done that"})
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	split := func(ctx context.Context, job backend.Job) (backend.Backend, error) {
		return world.Split(ctx, everyone(job.Size))
	}
	job := backend.Job{Rank: world.Rank(), Size: world.Size(), Swap: backend.SwapThrough(world)}
	var mine []byte
	if err := opts.reportSkip(c.runRank(ctx, &member{placement: inRunningJob, factory: split, job: job}, opts)); err != nil {
		mine = backend.EncodeError(err)
	}
	sharing, stopSharing := context.WithTimeout(ctx, 3*opts.timeout())
	defer stopSharing()
	all, err := job.Swap(sharing, mine)
	if err != nil {
		all = [][]byte{mine, backend.EncodeError(fmt.Errorf("%s: the ranks cannot share their results: %w", c.Name, err))}
	}
	var errs []error
	for _, encoded := range all {
		if len(encoded) > 0 {
			errs = append(errs, backend.DecodeError(encoded))
		}
	}
	return blame.PickAcrossProcesses(errs)
}

// runRank returns skipped if any rank has found that the case does not apply. The caller ends ctx, and only after
// any search for leaks, since a goroutine that waits for a context has leaked too.
func (c Case) runRank(ctx context.Context, m *member, opts Options) error {
	if c.run == nil {
		return errors.New("conformance: the case is not one of Cases")
	}
	m.control = &control{ctx: ctx, swap: m.job.Swap, patience: 3*opts.timeout() + time.Minute}
	if m.job.Swap == nil {
		m.control.swap = missingSwap(m.job.Size)
	}
	newCheck := func() *check {
		return &check{Options: opts, name: c.Name, ctx: ctx, rank: m.job.Rank, size: m.job.Size, member: m}
	}

	running := newCheck()
	err := running.watch(func() {
		running.openDevice()
		if !c.has(opensItself) {
			running.open(ctx, running.swap)
		}
		c.run(running)
		running.requireRetiredUntouched()
	})

	closing := newCheck()
	if err != nil {
		closing.Timeout = opts.promptTimeout() // A back end that has hung is likely to do so again.
	}
	closeErr := closing.watch(func() {
		closing.doing("closing")
		defer closing.closeDevice()
		closing.closeAllBut(0)
	})
	err = cmp.Or(err, closeErr)

	if c.has(kills) {
		return err
	}
	if m.lacksDescriptors(err) {
		err = skipped{"one process may not have the descriptors of so many ranks"}
	}
	skip, _ := errors.AsType[skipped](err)
	if reason := m.control.end(skip.reason); reason != "" && mayFollowFromSkip(err) {
		return skipped{reason}
	}
	return err
}

// mayFollowFromSkip tells whether a rank could have this result just because another has left the case early.
func mayFollowFromSkip(result error) bool {
	violation, ok := errors.AsType[*Violation](result)
	return !ok || violation.Rule == ruleWorks || violation.Rule == ruleNoHang || strings.Contains(violation.Detail, blame.ErrLeft.Error())
}

// lacksDescriptors tells whether a case has failed only because a large group shares the limit of one process.
func (m *member) lacksDescriptors(result error) bool {
	large := m.placement == asGoroutines && m.job.Size > slices.Max(usualSizes)
	return large && result != nil && strings.Contains(result.Error(), syscall.EMFILE.Error())
}

// missingSwap stands in for the Swap of a job that has none. A rank that is alone needs none.
func missingSwap(size int) swapFunc {
	return func(_ context.Context, mine []byte) ([][]byte, error) {
		if size > 1 {
			return nil, errors.New("the case needs Job.Swap, which is nil")
		}
		return [][]byte{mine}, nil
	}
}

func isSkip(result error) bool {
	_, ok := errors.AsType[skipped](result)
	return ok
}

// reportSkip returns any other result as it is.
func (o *Options) reportSkip(result error) error {
	skip, ok := errors.AsType[skipped](result)
	if !ok {
		return result
	}
	if o.OnSkip != nil {
		o.OnSkip(skip.reason)
	}
	return nil
}
