package testutil

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"testing"

	"github.com/varflow/varflow/internal/launch/launcher"
)

// benchmarkRequest asks a child to open the plugin if it has an Address, to play if it has a Run, and otherwise to close.
// A child that fails prints the error and exits, which ends the others too, and so needs no way to reply with one.
type benchmarkRequest struct {
	Address string
	Run     *timedRun
}

// benchmarkChildren runs the sub-benchmarks of one size of group on new processes.
func benchmarkChildren(parent *testing.B, call callID, size int) {
	// They start in the first sub-benchmark, since -bench may pick none of this size.
	var ranks *children
	request := func(r benchmarkRequest) (timedRunResult, error) {
		results, err := ask[timedRunResult](ranks, r)
		if err != nil {
			err = ranks.closeAfter(err)
			ranks = nil
			return timedRunResult{}, err
		}
		return results[0], nil
	}
	start := func() error {
		address, err := launcher.FreeAddress()
		if err != nil {
			return err
		}
		if ranks, err = startChildren(parent.Context(), call, size); err != nil {
			return err
		}
		_, err = request(benchmarkRequest{Address: address})
		return err
	}

	eachMessageSize(parent, size, func(b *testing.B, bytes int) error {
		if ranks == nil {
			if err := start(); err != nil {
				return err
			}
		}
		return timeOnProcesses(b, bytes, func(r timedRun) (timedRunResult, error) { return request(benchmarkRequest{Run: &r}) })
	})
	if ranks == nil {
		return
	}
	_, err := request(benchmarkRequest{})
	if err == nil {
		err = ranks.close()
	}
	if err != nil {
		parent.Error(err)
	}
}

// serveTimedRuns is the child's side of benchmarkChildren. It does not return.
func serveTimedRuns(ctx context.Context, self *child, p *Plugin) {
	var rank *timedRank
	var goroutines int
	serve(self, func(request benchmarkRequest) (result timedRunResult) {
		var err error
		switch {
		case request.Address != "":
			// The meeting ends with the process, which is after every rank's last Swap.
			_, job, meetErr := self.meet(ctx, request.Address)
			exitOnError(meetErr)
			goroutines = runtime.NumGoroutine()
			rank, err = openTimedRank(ctx, p, job)
		case request.Run != nil:
			result, err = rank.play(ctx, *request.Run)
		default:
			err = rank.close(nil)
			awaitGoroutines(goroutines)
		}
		exitOnError(err)
		return result
	})
}

// exitOnError does not close the group first. The other ranks would hear of that and exit, and their parent might then
// end this one before it has printed the cause.
func exitOnError(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
