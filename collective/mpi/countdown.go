//go:build linux || darwin

package mpi

import (
	"fmt"
	"os"
	"time"
)

const (
	// quietPeriod is how long a rank may be stuck before it says so. Most failures reach all ranks well within it.
	quietPeriod = time.Second
	// gracePeriod lets the other ranks print their errors, and the launcher pass them on, before the job is ended.
	gracePeriod = 5 * time.Second
)

// countdown warns after the quiet period, and ends the job after the grace period that follows, unless it is stopped.
// A rank starts one when it waits in MPI for something that may never come.
//
// The warning cannot wait for the end, because a launcher that hears of an MPI_Abort may exit at once, and drop the
// output that it has yet to pass on. MPICH's does.
type countdown struct{ stopped chan struct{} }

func startCountdown(warn, end func()) *countdown {
	c := &countdown{stopped: make(chan struct{})}
	go func() {
		if c.stopsWithin(quietPeriod) {
			return
		}
		warn()
		if c.stopsWithin(gracePeriod) {
			return
		}
		end()
	}()
	return c
}

// stop may be called only once.
func (c *countdown) stop() { close(c.stopped) }

func (c *countdown) stopsWithin(period time.Duration) bool {
	select {
	case <-c.stopped:
		return true
	case <-time.After(period):
		return false
	}
}

// endJobLater prints the cause and ends the job, unless the countdown is stopped in time.
func (p *process) endJobLater(cause error) *countdown {
	warn := func() {
		fmt.Fprintf(os.Stderr, "varflow: if it is still stuck in %v, rank %d ends the job, since MPI cannot recover from this: %v\n",
			gracePeriod, p.rank, cause)
	}
	return startCountdown(warn, func() {
		p.printEnd(cause)
		p.abortJob()
	})
}

// endJob is for a failure of MPI itself, which nothing can mend. It does not return.
func (p *process) endJob(cause error) {
	p.printEnd(cause)
	time.Sleep(gracePeriod)
	p.abortJob()
}

func (p *process) printEnd(cause error) {
	fmt.Fprintf(os.Stderr, "varflow: rank %d ends the job, since MPI cannot recover from this: %v\n", p.rank, cause)
}

// abortJob does not return. Several groups may be stuck at once, and Open MPI crashes in a second MPI_Abort.
func (p *process) abortJob() {
	p.abortingMu.Lock()
	_ = p.call(p.abort, p.world, 1)
	os.Exit(1)
}
