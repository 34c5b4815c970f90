package elastic

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/vars"
)

// View is one rank's part in a stretch of a job during which its ranks do not change. But for its Status, it is good only in
// the call of train that it was given to.
type View struct {
	// Three goroutines work for a view:
	//
	//	serve (its own)   connect ─────────────────────► at the seal: abort, report ─► close the session
	//	run (Run's)       once the last view is drained: share the state ─► train ─► last vote ─► drain
	//	castVotes         one vote for each commit
	//
	// They are apart because a view connects while the one before is still being drained. From then on heartbeats tell a rank
	// that is slow from one that is lost. And a view is sealed and reported whatever its ops and its train are doing.

	process    *process
	record     protocol.View // With no rendezvous, it has no Members or Settings.
	rank, size int
	step       int
	// enteredLeaving says that the process already wanted to leave when it entered the view.
	enteredLeaving bool

	// ctx is for the calls of the group. It ends when the view has been sealed, with regrouped as its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc

	connected chan struct{}     // closed when serve has set the next two, or has given up
	group     *collective.Group // for the state and the votes
	session   *horovod.Session

	closeSessionOnce sync.Once

	report  chan protocol.Report // gets one
	settled chan struct{}        // closed when the step in doubt has its outcome
	next    chan *View           // gets the view after this one, or is closed

	isSealed   atomic.Bool
	waiting    atomic.Int32 // counts the waits for the other ranks
	stallTimer *time.Timer
	lateErrors atomic.Int64
	// unmatched is the failure of a call that has lacked a rank whose train had returned. A commit or finish reports it.
	unmatched atomic.Pointer[error]
	// ownDeviceLoss is the first failure of an op that has met a lost device on this rank.
	ownDeviceLoss atomic.Pointer[error]

	// These are guarded by process.mu. The first two do not change once isSealed is set.
	sealed    seal
	regrouped error
	ready     bool
	trained   bool
	inDoubt   *commit
	unreached []int // the ranks that this one could not reach while the view was connecting

	commits
}

func (p *process) newView(record protocol.View, rank, size int) *View {
	v := &View{
		process: p, record: record, rank: rank, size: size,
		connected: make(chan struct{}), report: make(chan protocol.Report, 1), settled: make(chan struct{}), next: make(chan *View, 1),
		commits: commits{order: vars.New("order of commits"), inputs: vars.New("inputs of a commit"), toVote: make(chan *commit, 1)},
	}
	v.enteredLeaving = p.isLeaving()
	v.ctx, v.cancel = context.WithCancelCause(p.ctx)
	p.mu.Lock()
	p.view = v
	failure := p.failure
	p.mu.Unlock()
	if failure != nil {
		v.seal(seal{reason: protocol.Failed, cause: failure})
	}
	return v
}

// Rank is this rank's number in the view, from 0. It may be another in the next view.
func (v *View) Rank() int { return v.rank }

// Size is the number of ranks in the view.
func (v *View) Size() int { return v.size }

// Step counts the commits that ended before this view began, skipped ones too. So it is the number of the view's first
// step, if steps are numbered from 0.
func (v *View) Step() int { return v.step }

// Session returns a session of the view's ranks, which ends with the view. Its Join fails.
func (v *View) Session() *horovod.Session { return v.session }

// serve connects the view, and returns when it has been sealed, settled and disconnected. It leaves the group open.
func (v *View) serve(openGroup func() (*collective.Group, error)) {
	if err := v.connect(openGroup); err != nil {
		v.sealAsBroken(err)
	}
	close(v.connected)

	<-v.ctx.Done()
	if v.group != nil && !v.sealed.knownToAll {
		v.group.Abort(v.regrouped)
	}
	v.report <- v.makeReport()
	if v.sealed.knownToAll && v.session != nil {
		// No abort has failed the calls that other ranks have pushed ahead. They must not wait for the next view, which
		// may be long in coming, or may itself wait for one of those ranks to drain and save.
		v.closeSession()
	}
	<-v.settled
	if v.session != nil {
		v.closeSession()
	}
}

func (v *View) connect(openGroup func() (*collective.Group, error)) (err error) {
	if v.group, err = openGroup(); err != nil {
		return err
	}
	// The seal comes before any op fails of the break. So such a failure is never taken for a reason to skip a step.
	owner := &agree.Owner{Left: errSessionLeft, Failed: func(cause error) {
		if !errors.Is(cause, errSessionLeft) {
			v.sealAsBroken(cause)
		}
	}}
	owner.View = flight.View{Number: v.record.Number, IsPlannedEnd: v.isPlannedEnd}
	v.session, err = horovod.New(agree.WithOwner(v.ctx, owner), v.process.engine, v.group, v.process.cfg.Session)
	return err
}

func (v *View) closeSession() {
	v.closeSessionOnce.Do(func() {
		if err := v.session.Close(v.process.ctx); err != nil {
			v.process.log.Warn("the session of a view has not closed well", zap.Error(err))
		}
	})
}

// run returns when the view is over, and none of its ops is pending.
func (v *View) run(train func(ctx context.Context, v *View) error) {
	<-v.connected
	if !v.isSealed.Load() && v.shareState() {
		v.train(train)
	}
	<-v.settled
}

var errTrainCrashed = errors.New("its train has panicked, or has ended its goroutine")

func (v *View) train(train func(ctx context.Context, v *View) error) {
	p := v.process
	v.excuser = v.excuses
	ctx, cancel := context.WithCancelCause(context.WithValue(p.ctx, ctxkey.Excuse{}, v.excuser))
	ctx, scope := p.engine.Scope(ctx)
	drained := make(chan struct{})
	var helpers sync.WaitGroup
	helpers.Go(func() { v.castVotes(drained) })
	helpers.Go(func() { v.cancelAfterSeal(cancel) })

	returned := false
	defer func() {
		if !returned {
			p.dropState() // so that another rank that leaves does not count on this one to write the checkpoint
			p.fail(errTrainCrashed)
		}
		v.checkWrites() // before the wait for the next view, which may be long
		<-v.settled
		v.drain(scope)
		close(drained)
		helpers.Wait()
	}()
	err := train(ctx, v)
	returned = true

	switch {
	case err == nil:
		v.drain(scope)
		v.finish()
	case errors.Is(err, ErrRegrouped):
		v.sealAsBroken(err) // The error may have come from another rank, ahead of its abort.
	case v.isSealed.Load():
		v.logAfterSeal("train has failed after its view had ended", err)
	case errors.Is(err, horovod.ErrStalled) && p.cfg.Rendezvous != "":
		v.awaitStall(err)
	default:
		p.fail(err)
	}
}

// cancelDelay bounds how long train's context outlasts the outcome of the view's last step.
const cancelDelay = 100 * time.Millisecond

// cancelAfterSeal first waits for the decision on a step that is in doubt, and gives the commits a moment to end. A train
// that waits for a step that is applied after all then learns that, and not just that its context has ended.
func (v *View) cancelAfterSeal(cancelTrain context.CancelCauseFunc) {
	<-v.ctx.Done()
	v.process.mu.Lock()
	isInDoubt := v.inDoubt != nil
	v.process.mu.Unlock()
	if isInDoubt {
		<-v.settled
	}
	ctx, cancel := context.WithTimeout(v.process.ctx, cancelDelay)
	defer cancel()
	v.awaitCommits(ctx)
	cancelTrain(v.regrouped)
}

// drain waits for all that train has pushed. The failures that are not excused stay with the engine.
func (v *View) drain(scope *engine.Scope) {
	p := v.process
	if err := scope.Wait(context.WithValue(p.ctx, ctxkey.KeepFailures{}, true)); err != nil {
		p.fail(err)
	}
	v.refuseCommits()
	v.awaitCommits(p.ctx)
	v.checkWrites()
}
