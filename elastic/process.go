package elastic

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/engine"
)

// process is one call of Run: all that lasts from one view to the next.
type process struct {
	// ctx has the values of Run's context, and never ends.
	ctx         context.Context
	engine      *engine.Engine
	cfg         Config
	log         *zap.Logger
	state       *state
	checkpoints *checkpoints // nil if there are none

	// wantsToLeave ends with Run's context, or when the process has failed.
	wantsToLeave context.Context
	beginLeaving context.CancelFunc
	// someoneWaits says that a process waits for a place that the view could give.
	someoneWaits atomic.Bool

	// isVeteran says that the process has begun the job, or has agreed with the others in a vote.
	isVeteran atomic.Bool
	// spoiledBy is why the process has dropped its state, if an op of apply has failed since it last got it.
	spoiledBy atomic.Pointer[error]

	// initialHash is that of State as the program has given it.
	initialHash uint64
	// finalSaveErr is that of the checkpoint before the last vote. It belongs to the goroutine of Run.
	finalSaveErr error

	status statusState

	// mu also guards the seal of each view, so that a process either prepares or seals first. No other lock is taken under it.
	mu      sync.Mutex
	replica protocol.Replica
	view    *View // the latest
	failure error // of the process itself
}

// enforceLeaveTimeout seals the view of a process that wants to leave and comes to no vote. It returns a function that calls
// that off.
func (p *process) enforceLeaveTimeout() (stop func()) {
	stopped := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		asked := p.wantsToLeave.Done()
		var timeouts <-chan time.Time // more than one, since the process may yet enter a view that was decided before
		for {
			select {
			case <-asked:
				asked, timeouts = nil, time.Tick(p.cfg.LeaveTimeout)
			case <-timeouts:
				cause := fmt.Errorf("it leaves before the step has ended: %w", context.Cause(p.wantsToLeave))
				if !p.isHandingOver() {
					p.sealLatest(seal{reason: protocol.Planned, cause: cause})
				}
			case <-stopped:
				return
			}
		}
	})
	return func() {
		close(stopped)
		watcher.Wait()
	}
}

// isHandingOver tells whether the process is in a view only to give its state to the others, and has yet to do so.
func (p *process) isHandingOver() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.view != nil && p.view.enteredLeaving && p.replica.Holds && !p.view.trained
}

func (p *process) isLeaving() bool { return p.wantsToLeave.Err() != nil }

// fail ends Run with err, unless it has an earlier failure. The other ranks go on without this one.
func (p *process) fail(err error) {
	p.noteFailure(err)
	p.sealLatest(seal{reason: protocol.Failed, cause: err})
}

func (p *process) noteFailure(err error) {
	p.mu.Lock()
	if p.failure == nil {
		p.failure = err
	}
	p.mu.Unlock()
	p.beginLeaving()
}

func (p *process) ownFailure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failure
}

func (p *process) sealLatest(s seal) {
	p.mu.Lock()
	v := p.view
	p.mu.Unlock()
	if v != nil {
		v.seal(s)
	}
}

// dropState says that State is no longer the job's.
func (p *process) dropState() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.replica.Drop()
}

// currentReplica returns the replica as it is now.
func (p *process) currentReplica() protocol.Replica {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.replica
}

// saveState writes a checkpoint and waits for it, if the process holds the state and the job has checkpoints.
func (p *process) saveState() error {
	if replica := p.currentReplica(); replica.Holds && p.checkpoints != nil {
		return p.checkpoints.saveNow(replica.Step)
	}
	return nil
}
