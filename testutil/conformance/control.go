package conformance

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/varflow/varflow/testutil/internal/blame"
)

// control lets the ranks of a case wait for each other without the back end under test. It runs over the job's Swap.
//
// In each round every rank says what it is there for. A rank whose case has ended, well or badly, answers every round with
// that news until all have ended. So no rank waits in vain, and the ranks are in step for the next case.
type control struct {
	// ctx is not the case's, because a Swap that is cancelled could not be used again.
	ctx      context.Context
	swap     func(context.Context, []byte) ([][]byte, error)
	patience time.Duration

	mu    sync.Mutex
	ended bool
}

// purpose is the first byte of what a rank says in a round.
type purpose byte

const (
	forCase purpose = iota
	forFactory
	forEnd
)

var errUnequalSwaps = errors.New("the factory has called Job.Swap more often on one rank than on another")

// share returns what every rank has given.
func (k *control) share(mine []byte) ([][]byte, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.agreeLocked(forCase, mine)
}

// swapForFactory is the Swap that the back end gets. Its bytes travel in a round of their own, since they may be as long
// as the job's Swap allows.
func (k *control) swapForFactory(mine []byte) ([][]byte, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if _, err := k.agreeLocked(forFactory, nil); err != nil {
		return nil, err
	}
	return k.swapLocked(mine)
}

// agreeLocked runs a round, and fails unless all ranks are there for the same purpose.
func (k *control) agreeLocked(p purpose, mine []byte) ([][]byte, error) {
	if k.ended {
		return nil, blame.ErrLeft // This goroutine has hung, and was left behind.
	}
	purposes, all, err := k.roundLocked(p, mine)
	switch {
	case err != nil:
		return nil, err
	case slices.Contains(purposes, forEnd):
		return nil, blame.ErrLeft
	case slices.Min(purposes) != slices.Max(purposes):
		return nil, errUnequalSwaps
	}
	return all, nil
}

// end waits until the case has ended on every rank. It returns the reason of a rank that has skipped it, or "".
func (k *control) end(skipReason string) string {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.ended = true
	for {
		purposes, reasons, err := k.roundLocked(forEnd, []byte(skipReason))
		if err != nil {
			return skipReason // A rank has gone, as one does that is killed. This rank's own result stands.
		}
		if slices.Min(purposes) == forEnd {
			return string(slices.MaxFunc(reasons, slices.Compare))
		}
	}
}

func (k *control) roundLocked(p purpose, mine []byte) (purposes []purpose, all [][]byte, err error) {
	said, err := k.swapLocked(append([]byte{byte(p)}, mine...))
	if err != nil {
		return nil, nil, err
	}
	for _, message := range said {
		if len(message) == 0 {
			return nil, nil, errUnequalSwaps
		}
		purposes, all = append(purposes, purpose(message[0])), append(all, message[1:])
	}
	return purposes, all, nil
}

func (k *control) swapLocked(mine []byte) ([][]byte, error) {
	ctx, cancel := context.WithTimeout(k.ctx, k.patience)
	defer cancel()
	return k.swap(ctx, mine)
}

// share returns what every rank of the job has given. One goroutine of each rank calls it.
func (c *check) share(mine []byte) [][]byte {
	defer c.watchdog.pause()()
	all, err := c.member.control.share(mine)
	c.requireNoError(err)
	return all
}

// barrier waits for all ranks of the job.
func (c *check) barrier() { c.share(nil) }

// allGoOn is a barrier that returns false if the case has ended on another rank.
func (c *check) allGoOn() bool {
	defer c.watchdog.pause()()
	_, err := c.member.control.share(nil)
	return err == nil
}

// onAnyRank tells all ranks whether a condition holds on one of them.
func (c *check) onAnyRank(holds bool) bool {
	var mine []byte
	if holds {
		mine = []byte{1}
	}
	return slices.ContainsFunc(c.share(mine), func(theirs []byte) bool { return len(theirs) > 0 })
}

// repeat runs so many rounds, but starts no new one once it has taken the budget. That keeps a slow back end's run short,
// and still gives a fast one the whole check.
func (c *check) repeat(rounds int, budget time.Duration, round func(i int)) {
	start := time.Now()
	for i := range rounds {
		round(i)
		if c.onAnyRank(time.Since(start) > budget) {
			return
		}
	}
}
