package agree

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/rankreport"
	"github.com/varflow/varflow/internal/comm/relay"
)

// A team ends in one of three ways. A rank is lost, which fails the teams that need it. Something leaves no orderly way to
// go on, which aborts all teams on all ranks. Or this rank leaves, and is then a lost rank to the others.

// Fail is for the error of a batch's transfer. Call it before the calls of that batch end, so that Err is set for whoever
// hears from them.
func (n *Negotiator[T]) Fail(err error) {
	if backend.BlameOf(err).Lost {
		n.flight.recorder.WriteFailure(err) // even if the rank has left in good order, since calls fail of it
	}
	n.fail(n.all, err)
}

func (n *Negotiator[T]) fail(t *team[T], err error) {
	if !backend.BlameOf(err).Lost {
		n.abort(err)
		return
	}
	n.recordLoss(t, err)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.failLocked(t, err)
	n.leaveIfDoneLocked()
}

// abort must not be called under the lock, since a back end may block. The groups are aborted before the teams fail, as that
// would close them, and the other ranks would then hear of a loss.
func (n *Negotiator[T]) abort(cause error) {
	if !backend.BlameOf(cause).Aborted {
		cause = &collective.RankError{Rank: n.Rank(), Err: fmt.Errorf("%w: %w", collective.ErrAborted, cause)}
	}
	n.flight.recorder.WriteFailure(cause)
	for _, g := range n.groups() {
		g.Abort(relay.Abort{Err: cause})
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for t := range n.teams {
		n.failLocked(t, cause)
	}
	n.leaveIfDoneLocked()
}

func (n *Negotiator[T]) groups() []*collective.Group {
	return []*collective.Group{n.control, n.data, n.pairGroup}
}

// failLocked ends a team, with the first cause given.
func (n *Negotiator[T]) failLocked(t *team[T], cause error) {
	if t.failure != nil {
		return
	}
	t.failure = cause
	n.noteFailureLocked(cause)
	for _, c := range t.abandon() {
		n.endLocked(c, cause)
	}
	if t.pair == nil {
		n.leaveJoinLocked(t, cause)
	} else {
		n.leaveJoinLocked(t, nil)
	}
	t.watch.isolate()
	t.wakeWriters()
	n.changed.Broadcast()
	n.ending.Broadcast()
}

func (n *Negotiator[T]) noteFailureLocked(err error) {
	if n.failure == nil {
		n.failure = err
	}
	if n.owner != nil && err != nil {
		n.owner.Failed(err)
	}
}

func (t *team[T]) wakeWriters() {
	for _, end := range t.ends {
		if end != nil {
			end.Wake()
		}
	}
}

// closeAfterFailure passes the failure of the team of all ranks on. The control group closes only after the writers have
// sent every decision, and the data group after those have been carried out, so a rank that leaves takes nothing from the
// others.
func (n *Negotiator[T]) closeAfterFailure(writers *sync.WaitGroup) {
	n.waitUntil(func() bool { return n.all.failure != nil })
	writers.Wait()
	_ = n.control.CloseWithError(n.all.failure) // the calls have their errors, and the peers hear the cause
	n.waitUntil(func() bool { return !n.transferring() })
	_ = n.data.CloseWithError(n.all.failure)
}

// waitUntil is for a condition that comes with the failure of the team of all ranks, or after it.
func (n *Negotiator[T]) waitUntil(condition func() bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for !condition() {
		n.ending.Wait()
	}
}

// Close waits for the calls made so far, and leaves. The other ranks' uses that lack this rank fail at once.
//
// If ctx ends first, the calls that are left fail, and the error names them.
func (n *Negotiator[T]) Close(ctx context.Context) error {
	n.beginClosing()
	select {
	case <-n.finished:
		return nil
	case <-ctx.Done():
	}

	// With every call decided, the user may have seen them all end, and the other ranks may still need the last messages.
	if undecided, _ := n.unfinishedNames(); len(undecided) == 0 {
		select {
		case <-n.finished:
			return nil
		case <-time.After(lastMessageTime):
		}
	}
	names := slices.Concat(n.unfinishedNames())
	if len(names) == 0 {
		n.Abandon(n.cfg.Left)
		return nil
	}
	err := fmt.Errorf("Close gave up on %q: %w", shownNames(names), context.Cause(ctx))
	n.flight.recorder.WriteFailure(err)
	n.Abandon(err)
	return err
}

// lastMessageTime is how long a Close whose context has ended waits for what has been decided to reach the other ranks.
const lastMessageTime = time.Second

// unfinishedNames returns what a rank that is closing still waits for.
func (n *Negotiator[T]) unfinishedNames() (undecided, transferring []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for t := range n.teams {
		undecided = append(undecided, t.undecidedNames()...)
		transferring = append(transferring, t.transferNames()...)
	}
	if n.join != nil {
		undecided = append(undecided, JoinName)
	}
	return undecided, transferring
}

func (n *Negotiator[T]) beginClosing() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.state >= closing {
		return
	}
	n.state = closing
	rankreport.Tell(n.control, rankreport.Left)
	for t := range n.teams {
		if t.failure == nil {
			t.closeOwnCalls()
		}
		n.flushLocked(t)
	}
}

// Abandon leaves at once, for a reason that fails this rank's calls and that the other ranks hear. It waits until the
// batches have been finished.
func (n *Negotiator[T]) Abandon(reason error) {
	cause := backend.Lost(n.Rank(), reason)
	n.mu.Lock()
	n.leaveLocked(cause)
	n.mu.Unlock()
	_ = closeAll(cause, n.groups()...) // the calls have their errors
	<-n.finished
}

// leaveIfDoneLocked has a rank that is closing leave, once it has nothing left to wait for.
func (n *Negotiator[T]) leaveIfDoneLocked() {
	if n.state != closing || n.join != nil || n.flight.isWriting {
		return
	}
	for t := range n.teams {
		if t.undecided > 0 || t.transferring() {
			return
		}
	}
	n.leaveLocked(backend.Lost(n.Rank(), n.cfg.Left))
}

func (n *Negotiator[T]) leaveLocked(cause error) {
	if n.state == closed {
		return
	}
	n.state = closed
	for t := range n.teams {
		n.failLocked(t, cause)
	}
	if n.timer != nil {
		n.timer.Stop()
	}
	go func() {
		defer close(n.finished)
		n.writers.Wait()
		_ = n.pairGroup.CloseWithError(cause)
		n.goroutines.Wait()
		n.closeLogs()
	}()
}

func closeAll(cause error, groups ...*collective.Group) (err error) {
	for _, g := range groups {
		err = errors.Join(err, g.CloseWithError(cause))
	}
	return err
}
