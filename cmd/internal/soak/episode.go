package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/testutil"
)

type tally struct{ broken, ops, checks uint64 }

// mishap is what befalls an episode.
type mishap string

const (
	none    mishap = "no fault"
	delays  mishap = "delays"
	failure mishap = "a call that fails"
	cut     mishap = "a rank cut off"
	hang    mishap = "a call that hangs, and an abort"
	abort   mishap = "an abort"
	leave   mishap = "a rank that closes early"
)

// episode is the life of one stack on a new group.
type episode struct {
	seed      uint64
	transport string
	mishap    mishap
	rank      int // that it befalls
	call      int
	after     time.Duration
}

func newEpisode(world *collective.Group, seed uint64) *episode {
	random := rand.New(rand.NewPCG(seed, 1))
	e := &episode{
		seed: seed, transport: pick(random, "split", "tcp", "tls"), mishap: pick(random, none, delays, failure, cut, hang, abort, leave),
		rank: random.IntN(world.Size()), call: 1 + random.IntN(pick(random, 30, 400)), after: time.Duration(random.IntN(20_000)) * time.Microsecond,
	}
	if world.BackendName() == "mpi" { // which survives no loss, and may span hosts
		e.transport, e.mishap = "split", pick(random, none, delays)
	}
	return e
}

func (e *episode) String() string {
	return fmt.Sprintf("seed %d on %s with %s (rank %d, call %d, after %v)", e.seed, e.transport, e.mishap, e.rank, e.call, e.after)
}

func (e *episode) connect(ctx context.Context, world *collective.Group) (*collective.Group, error) {
	var b backend.Backend
	if e.transport == "split" {
		g, err := world.Split(ctx, 0, -1)
		if err != nil || e.mishap == none {
			return g, err
		}
		b = owned{g.Backend(), g}
	} else {
		var err error
		b, err = tcp.Open(ctx, backend.Job{
			Rank: world.Rank(), Size: world.Size(), Swap: backend.SwapThrough(world.Backend()),
			Network: backend.Network{Secret: fmt.Sprint(e.seed), TLS: e.transport == "tls"},
		})
		if err != nil {
			return nil, err
		}
	}
	if e.mishap == delays {
		b = testutil.Inject(b, e.seed, testutil.Fault{Kind: testutil.Delay, Rank: testutil.AllRanks, Probability: 0.02, Delay: 2 * time.Millisecond, Optional: true})
	} else if kind, ok := map[mishap]testutil.FaultKind{failure: testutil.Fail, cut: testutil.Cut, hang: testutil.Hang}[e.mishap]; ok {
		b = testutil.Inject(b, e.seed, testutil.Fault{Kind: kind, Rank: e.rank, Call: e.call, Optional: true})
	}
	return collective.New(b), nil
}

// owned is the back end of a split, which its parent remembers until that group is closed.
type owned struct {
	backend.Backend
	group *collective.Group
}

func (o owned) Close(cause error) error { return errors.Join(o.Backend.Close(cause), o.group.Close()) }

func (e *episode) run(ctx context.Context, world *collective.Group, total *tally) (err error) {
	g, err := e.connect(ctx, world)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.Close()) }()
	if g.Rank() == e.rank && (e.mishap == abort || e.mishap == hang) {
		defer time.AfterFunc(e.after, func() { g.Abort(testutil.ErrInjected) }).Stop()
	}

	fragile := e.mishap != none && e.mishap != delays
	s, err := openStack(ctx, g, e.seed, fragile)
	if fragile && isBreakdown(err) {
		total.broken++
		return nil
	} else if err != nil {
		return err
	}
	for batch := 0; batch < 2 && err == nil && (e.mishap != leave || g.Rank() != e.rank || batch < e.call%2); batch++ {
		err = s.runBatch(ctx)
	}
	if err != nil {
		return err
	}
	if total.ops, total.checks = total.ops+s.engine.Stats().Pushed, total.checks+s.checks; s.breakdown.Load() != nil {
		total.broken++
	}
	return s.close(ctx)
}
