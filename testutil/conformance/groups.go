package conformance

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil/internal/blame"
)

// placement is how the ranks of a case are run.
type placement int

const (
	// asGoroutines is Case.Run: the process is the case's alone, and the factory can be called any number of times.
	asGoroutines placement = iota
	// asRanks is Case.RunRank: the factory is called once, as some libraries demand.
	asRanks
	// inRunningJob is Case.RunIn: the factory is a split of that job.
	inRunningJob
)

// member is one rank's part in a case: how it opens groups, and which it has to close.
type member struct {
	placement placement
	factory   backend.Factory
	job       backend.Job
	control   *control
	device    atomic.Pointer[device.Device] // is atomic because a case that has hung is left running

	mu     sync.Mutex
	opened []*group
	opens  int
}

// group is one rank's end of a group under test.
type group struct {
	b backend.Backend
	// id is the same on all its ranks, and makes its data differ from any other group's.
	id int
	// sent and received count the messages of each lane, by peer. A message's bytes follow from its number.
	sent, received []int
	// collectives and splits count those calls, which all ranks make alike.
	collectives, splits int

	shared   *collective.Group
	ordinary map[tensor.DType]*dataset
}

// adopt records a group that has been opened, so that it is closed whatever happens.
func (c *check) adopt(b backend.Backend, id, rank, size int, rule string) *group {
	c.require(b != nil, rule, "it returned no group and no error")
	g := &group{b: b, id: id, sent: make([]int, size), received: make([]int, size), ordinary: map[tensor.DType]*dataset{}}
	c.member.mu.Lock()
	c.member.opened = append(c.member.opened, g)
	c.member.mu.Unlock()
	c.require(b.Rank() == rank && b.Size() == size, rule, "want rank %d of %d, but it is rank %d of %d", rank, size, b.Rank(), b.Size())
	if local, ok := b.(backend.LocalRanker); ok && c.member.placement == asGoroutines {
		c.require(local.LocalRank() == rank, "LocalRank counts the lower ranks on this host", "it is %d on rank %d, with one host", local.LocalRank(), rank)
	}
	g.shared = collective.New(b)
	return g
}

var errLateSwap = errors.New("the back end has called Job.Swap after its factory returned")

// swapFunc is the type of Job.Swap.
type swapFunc = func(context.Context, []byte) ([][]byte, error)

// swap is the Job.Swap of the groups that this rank opens.
func (c *check) swap(_ context.Context, mine []byte) ([][]byte, error) {
	defer c.watchdog.pause()()
	return c.member.control.swapForFactory(mine)
}

// swapThen returns a Job.Swap that calls fn before it returns.
func (c *check) swapThen(fn func()) swapFunc {
	return func(ctx context.Context, mine []byte) ([][]byte, error) {
		defer fn()
		return c.swap(ctx, mine)
	}
}

// tryOpen calls the factory with the member's job, and with swap as its Swap.
func (c *check) tryOpen(ctx context.Context, swap swapFunc) (*group, error) {
	var returned atomic.Bool
	defer returned.Store(true)
	job := c.member.job
	job.Swap = func(ctx context.Context, mine []byte) ([][]byte, error) {
		if returned.Load() {
			return nil, errLateSwap
		}
		return swap(ctx, mine)
	}
	b, err := c.member.factory(ctx, job)
	if err != nil {
		return nil, err
	}
	c.member.opens++
	return c.adopt(b, c.member.opens, job.Rank, job.Size, "Rank and Size are those asked for"), nil
}

// open gives the case its first group.
func (c *check) open(ctx context.Context, swap swapFunc) {
	c.doing("opening")
	g, err := c.tryOpen(ctx, swap)
	c.requireNoError(err)
	c.group = g
	c.input.Store(nil) // The checks that derive from this one would repeat it.
}

// fresh returns a check of a new group of all ranks, for a step that ruins its group. Where the factory can be called only
// once, that is a split of c's.
func (c *check) fresh() *check {
	k := c.substep()
	defer c.watchdog.forget(k)
	k.doing("opening another group")
	if c.member.placement != asGoroutines {
		return c.on(k.split(everyone(c.size)).group)
	}
	g, err := k.tryOpen(c.ctx, k.swap)
	k.requireNoError(err)
	return c.on(g)
}

const ruleSplit = "Split gives the ranks asked for, in their order, and lanes of their own"

// split returns a check of the new group, or nil if ranks is nil.
func (c *check) split(ranks []int) *check {
	child, err := c.trySplit(c.ctx, ranks)
	c.requireNoError(err)
	return child
}

func (c *check) trySplit(ctx context.Context, ranks []int) (*check, error) {
	c.splits++
	given := slices.Clone(ranks)
	b, err := c.b.Split(ctx, given)
	if err != nil {
		return nil, err
	}
	c.require(slices.Equal(given, ranks), ruleSplit, "it has changed the ranks %v to %v", ranks, given)
	clear(given) // A back end that needs them later must have made a copy.
	if ranks == nil {
		c.require(b == nil, ruleSplit, "a rank that joins no group got a %T, and not nil", b)
		return nil, nil
	}
	return c.on(c.adopt(b, mix(c.id, c.splits, ranks[0]), slices.Index(ranks, c.rank), len(ranks), ruleSplit)), nil
}

// closingAfter runs fn, and then closes the groups that it has opened.
func (c *check) closingAfter(fn func()) {
	c.member.mu.Lock()
	before := len(c.member.opened)
	c.member.mu.Unlock()
	fn()
	c.closeAllBut(before)
}

// closeAllBut keeps so many of the oldest groups, and closes the others, the newest first.
func (c *check) closeAllBut(kept int) {
	c.member.mu.Lock()
	closing := slices.Clone(c.member.opened[kept:])
	c.member.opened = slices.Delete(c.member.opened, kept, len(c.member.opened))
	c.member.mu.Unlock()
	c.watchdog.forgetGroups(closing)
	var errs []error
	for _, g := range slices.Backward(closing) {
		errs = append(errs, g.b.Close(backend.Lost(g.b.Rank(), blame.ErrLeft)))
	}
	c.requireNoError(errors.Join(errs...))
}

func everyone(size int) []int {
	ranks := make([]int, size)
	for i := range ranks {
		ranks[i] = i
	}
	return ranks
}

func reversed(ranks []int) []int {
	ranks = slices.Clone(ranks)
	slices.Reverse(ranks)
	return ranks
}
