package testutil

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/testutil/conformance"
	"github.com/varflow/varflow/testutil/internal/blame"
)

// caseRequest asks a child to run a conformance case.
type caseRequest struct {
	Case string
	// Address is where the ranks meet.
	Address string
	// Seed is the parent's, since a test that draws one would give each rank another.
	Seed uint64
}

// caseReply has no Failure if the case has passed on that rank.
type caseReply struct {
	Failure string
	// Panicked says that a call of the plugin has, which no other rank's failure excuses.
	Panicked bool
	// SkipReason is why the case has turned out not to apply.
	SkipReason string
}

// runInChildren runs a case on size new processes.
func runInChildren(ctx context.Context, call callID, c conformance.Case, size int, opts conformance.Options) error {
	ranks, err := startChildren(ctx, call, size)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Name, err)
	}
	var replies []caseReply
	address, err := launcher.FreeAddress()
	if err == nil {
		replies, err = ask[caseReply](ranks, caseRequest{Case: c.Name, Address: address, Seed: opts.Seed})
	}
	// A crash or a race comes first, because what the other ranks report is likely to be its effect.
	if err = ranks.closeAfter(err); err != nil {
		return errors.Join(fmt.Errorf("%s, seed %d: %w", c.Name, opts.Seed, err), pickFailure(ranks, replies))
	}
	if reason := replies[0].SkipReason; reason != "" {
		opts.OnSkip(reason)
	}
	return pickFailure(ranks, replies)
}

// pickFailure returns the failure that is the likeliest cause of the others, with what its rank has printed.
func pickFailure(closed *children, replies []caseReply) error {
	failures := make([]error, len(replies))
	for rank, reply := range replies {
		if reply.Failure != "" {
			failures[rank] = errors.New(reply.Failure)
		}
	}
	failure := blame.Pick(failures)
	if rank := slices.IndexFunc(replies, func(r caseReply) bool { return r.Panicked }); rank >= 0 {
		failure = failures[rank]
	}
	if failure == nil {
		return nil
	}
	rank := slices.Index(failures, failure)
	if blame.IsHang(failure) {
		failure = blame.PickAcrossProcesses(failures)
	}
	if output := closed.ranks[rank].output(); output != "" {
		return fmt.Errorf("%w\nthe process of rank %d has printed:\n%s", failure, rank, output)
	}
	return failure
}

// serveCase runs the case that the parent asks for. It does not return.
func serveCase(ctx context.Context, self *child, p *Plugin) {
	serve(self, func(request caseRequest) caseReply {
		opts, skipReason := p.Options, ""
		opts.Seed, opts.Kill = request.Seed, self.kill
		opts.OnSkip = func(reason string) { skipReason = reason }
		err := runCase(ctx, self, request, p.Open, opts)
		if err == nil {
			return caseReply{SkipReason: skipReason}
		}
		violation, ok := errors.AsType[*conformance.Violation](err)
		return caseReply{Failure: err.Error(), Panicked: ok && violation.Rule == blame.RuleNoPanic}
	})
}

// runCase looks for no leaks, because a library that starts once may keep goroutines and files for the life of its process.
func runCase(ctx context.Context, self *child, request caseRequest, open backend.Factory, opts conformance.Options) error {
	cases := conformance.Cases()
	c := cases[slices.IndexFunc(cases, func(c conformance.Case) bool { return c.Name == request.Case })]
	meeting, job, err := self.meet(ctx, request.Address)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Name, err)
	}
	defer awaitGoroutines(runtime.NumGoroutine())
	// The meeting of a rank that has passed ends with its process, which is after every rank's last Swap.
	if err = c.RunRank(ctx, open, job, opts); err != nil {
		meeting.Close(backend.Lost(self.Rank, blame.ErrLeft))
	}
	return err
}

// meetTimeout is generous, and not the watchdog's time, because all ranks are running and the plugin has no part in it.
const meetTimeout = time.Minute

// meet joins the other children, and returns the job that the plugin is to open.
func (c *child) meet(ctx context.Context, address string) (*tcp.Meeting, backend.Job, error) {
	c.must(os.Setenv("VARFLOW_ADDR", address))
	ctx, cancel := context.WithTimeout(ctx, meetTimeout)
	defer cancel()
	job := backend.Job{Rank: c.Rank, Size: c.Size}
	meeting, err := tcp.Meet(ctx, address, job)
	if err != nil {
		return nil, job, fmt.Errorf("rank %d cannot meet the others: %w", c.Rank, err)
	}
	job.Swap = meeting.Swap
	return meeting, job, nil
}
