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

// episode is the life of one stack on a new group.
type episode struct {
	seed      uint64
	transport string
	mishap    fault
	rank      int // that it befalls
	call      int
	after     time.Duration
}

// newEpisode gives consecutive seeds the faults in turn, so that a long run is sure to have them all.
func newEpisode(world *collective.Group, seed uint64) *episode {
	// Two come twice, since only a stack that is not fragile keeps residuals, loads its store or has an Async one.
	turns := append([]fault{noFault, delays}, episodeFaults...)
	random := rand.New(rand.NewPCG(seed, 1))
	e := &episode{
		seed: seed, transport: pick(random, "split", "tcp", "tls"), mishap: turns[seed%uint64(len(turns))],
		rank: random.IntN(world.Size()), call: 1 + random.IntN(pick(random, 30, 400)), after: upTo(random, 50*time.Millisecond),
	}
	if world.BackendName() == "mpi" { // which survives no loss, and may span hosts
		e.transport, e.mishap = "split", pick(random, noFault, delays)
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
		if err != nil || e.mishap == noFault {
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
	} else if kind, ok := map[fault]testutil.FaultKind{failedCall: testutil.Fail, cut: testutil.Cut, hang: testutil.Hang}[e.mishap]; ok {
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

// run leaves its checkpoints in dir.
func (e *episode) run(ctx context.Context, world *collective.Group, dir string, r *reporter) (err error) {
	g, err := e.connect(ctx, world)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.Close()) }()
	isVictim := g.Rank() == e.rank
	if isVictim && (e.mishap == abort || e.mishap == hang) {
		defer time.AfterFunc(e.after, func() { g.Abort(testutil.ErrInjected) }).Stop()
	}

	cfg := stackConfig{seed: e.seed, dir: dir, reporter: r, hasFaults: e.mishap != noFault}
	cfg.fragile = cfg.hasFaults && e.mishap != delays
	// The victim of an early close never sees it, so its neighbour does the counting.
	counts := g.Rank() == (e.rank+1)%g.Size()
	s, err := openStack(ctx, g, cfg)
	if cfg.fragile && isBreakdown(err) {
		if counts {
			r.countFault(e.mishap)
		}
		return nil
	} else if err != nil {
		return err
	}

	batches := 2
	switch {
	case !isVictim:
	case e.mishap == earlyClose:
		batches = e.call % 2
	case e.mishap == deviceFault:
		s.device.mock.FailAfter(e.call%30, errDevice) // Even a rank with no tensor there launches about so many kernels.
	case e.mishap == deviceLoss:
		defer time.AfterFunc(e.after, func() { s.device.mock.Lose(errDevice) }).Stop()
	}
	for range batches {
		if err := s.runBatch(ctx); err != nil {
			return err
		}
	}
	if counts && (!cfg.fragile || s.breakdown.Load() != nil) {
		r.countFault(e.mishap)
	}
	return s.close(ctx)
}
