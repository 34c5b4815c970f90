//go:build linux || darwin

package mpi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/signals"
	"github.com/varflow/varflow/internal/launch/mpiinfo"
	"github.com/varflow/varflow/tensor"
)

// process is MPI in this process. One goroutine on a thread of its own starts it, attends to it and finalizes it.
//
// MPI has no way to tell a group that it has been aborted, or that a rank has left it. So ranks send each other notices
// on a communicator of their own, which that goroutine polls.
type process struct {
	*library
	rank, size int
	control    handle
	rankOrder  bool
	nudge      chan struct{}
	finalized  chan struct{}
	failure    error // of finalizing
	// finalizeTimeout is how long finalizing may take, once all ranks have closed.
	finalizeTimeout time.Duration

	// abortingMu is taken for good by the goroutine that ends the job.
	abortingMu sync.Mutex

	mu      sync.Mutex
	groups  map[uint64]*group // until all their ranks have closed them
	early   []notice          // for groups that this rank is still making
	posting []*posting        // notices on their way out
}

// pollPeriod is how soon a rank hears a notice. A poll takes a few microseconds.
const pollPeriod = 5 * time.Millisecond

var started atomic.Bool

func open(ctx context.Context, job backend.Job) (backend.Backend, error) {
	l, err := load()
	if err != nil {
		return nil, err
	}
	if started.Swap(true) {
		return nil, errors.New("MPI can start only once in a process")
	}
	p := &process{library: l, nudge: make(chan struct{}, 1), finalized: make(chan struct{}), groups: map[uint64]*group{}}
	p.finalizeTimeout = max(cmp.Or(job.PeerTimeout, backend.DefaultPeerTimeout), minFinalizeTimeout)
	var world *group
	ready := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // the thread that starts MPI must finalize it
		err := signals.Keep(func() (err error) {
			world, err = p.start(job)
			return err
		})
		if ready <- err; err == nil {
			p.attend()
		}
	}()
	select {
	case err := <-ready:
		if err != nil {
			return nil, err
		}
		return world, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("%s has not started: %w", l.name, context.Cause(ctx))
	}
}

func (p *process) start(job backend.Job) (*group, error) {
	var provided, rank, size int32
	err := p.call(p.initThread, 0, 0, uintptr(p.threadMultiple), uintptr(unsafe.Pointer(&provided)))
	if err != nil {
		return nil, err
	}
	err = errors.Join(p.call(p.setErrhandler, p.world, p.errorsReturn),
		p.call(p.commRank, p.world, uintptr(unsafe.Pointer(&rank))), p.call(p.commSize, p.world, uintptr(unsafe.Pointer(&size))))
	p.rank, p.size = int(rank), int(size)
	switch {
	case err != nil:
		return nil, err
	case job.Size != 0 && p.size != job.Size: // Some launchers tell the size only to MPI.
		return nil, errors.Join(fmt.Errorf("the launcher started %d ranks, but %s (%s) sees %d: %s",
			job.Size, p.name, p.path, p.size, mpiinfo.WrongLibraryAdvice), p.call(p.finalize))
	case provided < p.threadMultiple:
		return nil, errors.Join(fmt.Errorf("%s was built without MPI_THREAD_MULTIPLE", p.path), p.call(p.finalize))
	}

	var comm handle
	var rankOrder int32 // if one rank asks for it, all must comply
	if job.RankOrder {
		rankOrder = 1
	}
	err = errors.Join(
		p.call(p.commDup, p.world, uintptr(unsafe.Pointer(&p.control))), p.call(p.commDup, p.world, uintptr(unsafe.Pointer(&comm))),
		p.call(p.allreduce, p.inPlace, uintptr(unsafe.Pointer(&rankOrder)), 1, p.types[tensor.I32], p.max, p.world),
		p.reportOverruled())
	p.rankOrder = rankOrder != 0
	members := make([]int, p.size)
	for r := range members {
		members[r] = r
	}
	return p.newGroup(worldID, comm, members), err
}

// attend polls until every rank has closed every group that this one is in, and then finalizes.
func (p *process) attend() {
	ticker := time.NewTicker(pollPeriod)
	defer ticker.Stop()
	for busy := true; busy; {
		select {
		case <-ticker.C:
		case <-p.nudge:
		}
		var err error
		if busy, err = p.poll(); err != nil {
			p.endJob(err)
		}
	}
	p.finish()
}

func (p *process) poll() (busy bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := errors.Join(p.finishNotices(), p.readNotices()); err != nil {
		return false, err
	}
	for id, g := range p.groups {
		finished, err := g.tendLocked()
		if err != nil {
			return false, err
		}
		if finished {
			g.setStuckLocked(nil) // Its last call may have ended only during tendLocked.
			delete(p.groups, id)
		}
	}
	return len(p.groups)+len(p.posting) > 0, nil
}

// receiveAny takes a message that is waiting on comm, if there is one.
func (p *process) receiveAny(comm handle, tag int) (data []byte, found bool, err error) {
	var s struct {
		found, count int32
		message      handle
		status       status
	}
	err = p.call(p.improbe, uintptr(p.anySource), uintptr(tag), comm,
		uintptr(unsafe.Pointer(&s.found)), uintptr(unsafe.Pointer(&s.message)), uintptr(unsafe.Pointer(&s.status)))
	if err != nil || s.found == 0 {
		return nil, false, err
	}
	if err := p.call(p.getCount, uintptr(unsafe.Pointer(&s.status)), p.bytes, uintptr(unsafe.Pointer(&s.count))); err != nil {
		return nil, false, err
	}
	data = make([]byte, s.count)
	err = p.call(p.mrecv, uintptr(address(data)), uintptr(s.count), p.bytes, uintptr(unsafe.Pointer(&s.message)), p.noStatus)
	return data, err == nil, err
}

func address[T byte | int32](data []T) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(data)) }
