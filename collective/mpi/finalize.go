//go:build linux || darwin

package mpi

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/varflow/varflow/internal/base/signals"
)

// settleTime lets every rank leave the last barrier before any begins to finalize.
const settleTime = 100 * time.Millisecond

// minFinalizeTimeout keeps a short PeerTimeout from cutting off a library that is only slow. Tests lower it.
var minFinalizeTimeout = 5 * time.Second

// finish finalizes MPI on the calling thread, and closes p.finalized when that has ended or has taken too long. Every
// rank has closed its groups by now, so no program's work is being waited for, and none is lost by giving up.
func (p *process) finish() {
	link := findLauncherLink(p.libc)
	result := make(chan error, 1)
	go func() {
		defer close(p.finalized)
		select {
		case p.failure = <-result:
		case <-time.After(p.finalizeTimeout):
			fmt.Fprintf(os.Stderr, "varflow: rank %d goes on without MPI_Finalize, which has not returned in %v, although all ranks have closed (%s)\n",
				p.rank, p.finalizeTimeout, p.version())
			link.signOff()
		}
	}()
	// The signals stay under watch even after the time-out, since a call that was only slow may still take them.
	result <- signals.Keep(func() error {
		if err := p.finalizeTogether(); err != nil {
			return err
		}
		if p.needsExitHandlers { // A Go program never calls C's exit.
			p.libc.runExitHandlers(p.initThread.address)
		}
		return nil
	})
}

// finalizeTogether avoids a deadlock of MPICH on UCX. There a rank that finalizes flushes its connections, which over TCP
// needs an answer from each peer, and then waits in the launcher's barrier, where it answers nobody. A peer that was
// still polling has given its answer before it asked for one, and so never gets it. If no rank polls any more when the
// first begins, each asks before it answers. Only a pause can arrange that, since any barrier of MPI's polls.
func (p *process) finalizeTogether() error {
	if strings.Contains(p.versionText, "ch4:ucx") && p.size > 1 {
		if err := p.call(p.barrier, p.control); err != nil {
			return err
		}
		time.Sleep(settleTime)
	}
	return p.call(p.finalize)
}
