package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// longRun is the length from which a run fails if it has left something uncovered.
	longRun = 5 * time.Minute
	// shortPeerTimeout is that of the jobs with long stops. A busy machine may keep a live rank silent for as long, so those
	// jobs take any rank's loss as a possible outcome.
	shortPeerTimeout = 3 * time.Second
)

// supervise runs the long job, and the others beside it, until the first failure.
func (o *options) supervise(ctx context.Context, out io.Writer) error {
	var covered coverage
	jobs, ctx := errgroup.WithContext(ctx)
	jobs.Go(func() error {
		long := *o
		long.role = longRole
		return long.runJob(&covered, func(j *job) { runLongJob(ctx, j, out) })
	})
	jobs.Go(func() error { return o.runOtherJobs(ctx, &covered) })
	if err := jobs.Wait(); err != nil {
		return err
	}
	covered.print(out)
	if o.length >= longRun {
		if err := covered.checkComplete(); err != nil {
			return err
		}
	}
	fmt.Fprintln(out, "\npassed")
	return nil
}

// runOtherJobs goes through the faults in turn, and not at random, so that a long run is sure to have them all.
func (o *options) runOtherJobs(ctx context.Context, covered *coverage) error {
	shortFaults := []fault{stopAndKill, kill, killInSave, longStop, killInSave, kill, stopAndKill, killInSave, killInSave, kill, killInSave, kill}
	random := rand.New(rand.NewPCG(o.seed, 0))
	for turn, end := 0, time.Now().Add(o.length); turn == 0 || time.Now().Before(end); turn++ {
		next := *o
		next.seed, next.role = random.Uint64(), elasticRole
		script := func(j *job) { runElasticJob(ctx, j, end) }
		if i := turn % (len(shortFaults) + 1); i < len(shortFaults) {
			next.role, script = shortRole, func(j *job) { runShortJob(ctx, j, shortFaults[i]) }
		}
		if err := next.runJob(covered, script); err != nil {
			return err
		}
	}
	return nil
}
