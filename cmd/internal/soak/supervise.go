package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varflow/varflow/internal/launch/launcher"
)

// supervise runs the long job and the short ones, until the first failure.
func (o *options) supervise(ctx context.Context, out io.Writer) error {
	jobs, ctx := errgroup.WithContext(ctx)
	jobs.Go(func() error { return o.runJob(ctx, "", out) })
	killed := 0
	jobs.Go(func() error {
		random := rand.New(rand.NewPCG(o.seed, 0))
		for end := time.Now().Add(o.length); killed == 0 || time.Now().Before(end); killed++ {
			short := *o
			short.seed, short.length, short.ranks = random.Uint64(), o.patience, 2+random.IntN(3)
			short.victim = random.IntN(short.ranks)
			if err := short.runJob(ctx, pick(random, "", "tcp"), io.Discard); err != nil {
				return err
			}
		}
		return nil
	})
	if err := jobs.Wait(); err != nil {
		return err
	}
	fmt.Fprintf(out, "passed, with %d processes killed\n", killed)
	return nil
}

// runJob starts the ranks, and gives out what rank 0 prints. When one fails it stops the others.
func (o options) runJob(ctx context.Context, backend string, out io.Writer) error {
	self, err1 := os.Executable()
	address, err2 := launcher.FreeAddress()
	if err := cmp.Or(err1, err2); err != nil {
		return err
	}
	args := strings.Fields(fmt.Sprintf("-for %v -patience %v -seed %d -victim %d", o.length, o.patience, o.seed, o.victim))
	ctx, cancel := context.WithTimeout(ctx, o.length+3*o.patience)
	defer cancel()
	ranks, ctx := errgroup.WithContext(ctx)
	complaints := make([]strings.Builder, o.ranks)
	for rank := range o.ranks {
		cmd := exec.CommandContext(ctx, self, args...)
		cmd.Env = append(os.Environ(), fmt.Sprint("VARFLOW_RANK=", rank), fmt.Sprint("VARFLOW_SIZE=", o.ranks),
			"VARFLOW_ADDR="+address, "VARFLOW_BACKEND="+backend, fmt.Sprint("VARFLOW_JOB=soak", o.seed))
		if cmd.Stderr = &complaints[rank]; rank == 0 {
			cmd.Stdout = out
		}
		// After a hang, the other ranks' goroutines are the evidence. The Go runtime prints them on this signal.
		cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGQUIT) }, 5*time.Second
		ranks.Go(func() error {
			if err := cmd.Run(); err != nil && (rank != o.victim || !diedAsPlanned(complaints[rank].String())) {
				return fmt.Errorf("rank %d: %w", rank, err)
			}
			return nil
		})
	}
	if err := ranks.Wait(); err != nil {
		for rank := range complaints {
			err = fmt.Errorf("%w\n--- rank %d\n%s", err, rank, &complaints[rank])
		}
		return fmt.Errorf("the job of %d ranks on %s with %s: %w", o.ranks, cmp.Or(backend, "the default back end"), args, err)
	}
	return nil
}

// diedAsPlanned reads a victim's standard error, since its exit status cannot tell of a race.
func diedAsPlanned(output string) bool {
	return strings.HasSuffix(output, lastWords) && !strings.Contains(output, "DATA RACE")
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
