package horovod

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/horovod/internal/match"
	"github.com/varflow/varflow/internal/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// call is one use of a name on this rank. Its fields are under Session.mu until the executor has it.
type call struct {
	*request      // from its turn until it has ended
	counted  bool // Close waits for it

	// Set when the op has its turn.
	ready bool
	done  callback.Done // nil if the engine refused the op
	fault error         // contributed in place of data
	claim string        // the fault or the signature, encoded
	turn  time.Time     // if there is a profiler

	verdict error // if it failed before its turn
}

// request is what a caller asks for.
type request struct {
	signature
	priority int

	dsts, srcs []*tensor.Tensor
	output     *Output
	counts     []int
	over       []vars.Ref // what a barrier writes
	invalid    error
	ended      callback.Done
	started    bool     // its op has had its turn
	join       *joining // of a join, which has no op

	// An Optimizer's calls have these.
	extraAccess []vars.Access // what the op declares beside its tensors
	// atTurn runs at the op's turn, if its inputs are good. Its error is contributed in place of data.
	atTurn func(ctx context.Context) error
	// report is given the outcome before the op ends, and the op itself then does not fail, unless the engine refuses
	// it. It is called once, and must not block.
	report func(err error)
}

func (c *call) finish(err error) {
	if c.done != nil {
		c.done(err)
	}
	c.verdict, c.request = err, nil
}

// maxNameBytes bounds a name, which travels between the ranks.
const maxNameBytes = 4096

// internalMark begins the names that the session uses for itself, as match.JoinName does. Users do not see it.
const internalMark = "\x00"

func shownName(name string) string { return strings.TrimPrefix(name, internalMark) }

// push pushes the op of a request. The op is an Always op, so that it can tell the other ranks of a failed input, and
// has an OnComplete to tell them if the engine refuses it.
func (s *Session) push(ctx context.Context, name string, r *request) {
	if recording.Of(ctx) != nil && s.pushAtReplay(ctx, name, r) {
		return
	}
	op := ops.Op{Name: r.kind.String() + " " + shownName(name), Always: true, Priority: r.priority, OnComplete: r.ended}
	var c *call
	if len(name) > maxNameBytes || name == match.JoinName {
		op.Name = r.kind.String()
		op.Invalid = fmt.Errorf("the name %.20q is reserved or too long: the limit is %d bytes", name, maxNameBytes)
	} else if c, op.Invalid = s.open(name, r); c != nil {
		op.Async = func(ctx context.Context, done callback.Done) {
			fault := r.faultAt(ctx) // if this panics, OnComplete contributes the panic
			r.started = true
			s.takeTurn(name, c, r, fault, r.reporting(done))
		}
		op.OnComplete = func(err error) {
			if !r.started {
				if r.report != nil {
					r.report(err)
				}
				s.takeTurn(name, c, r, err, nil)
			}
			if r.ended != nil {
				r.ended(err)
			}
		}
	}
	if op.Invalid != nil && r.report != nil {
		// The session has refused the call. An empty op takes its place, for the sake of those that wait for it.
		r.report(op.Invalid)
		op.Invalid, op.Run = nil, doNothing
	}
	access := r.accesses(make([]vars.Access, 0, 4))
	if v := s.timeline.open; v != nil {
		access = append(access, vars.Read(v))
	}
	s.engine.Push(ctx, op, access...)
}

// pushAtReplay records a request, so that each replay is a new use of the name. A request holds its own copies of the
// caller's slices, and nothing changes those, so the replays can share them. The requests that have callbacks never come
// here: they belong to calls that block, and to an Optimizer, which makes new ones at each replay.
func (s *Session) pushAtReplay(ctx context.Context, name string, r *request) bool {
	return ops.AtReplay(ctx, func(ctx context.Context) {
		use := *r
		s.push(ctx, name, &use)
	})
}

// reporting returns a callback that gives the outcome to the request's report, if it has one, and otherwise to done.
func (r *request) reporting(done callback.Done) callback.Done {
	if r.report == nil {
		return done
	}
	return func(err error) {
		r.report(err)
		done(nil)
	}
}

func (r *request) accesses(access []vars.Access) []vars.Access {
	access = append(access, r.extraAccess...)
	for _, t := range r.srcs {
		access = append(access, vars.Read(t))
	}
	for _, t := range r.dsts {
		access = append(access, vars.Overwrite(t))
	}
	for _, v := range r.over {
		access = append(access, vars.Write(v))
	}
	if r.kind.sized() {
		access = append(access, vars.Overwrite(r.output))
	}
	return access
}

// faultAt returns the error to contribute in place of data, if there is one, when the op has its turn.
func (r *request) faultAt(ctx context.Context) error {
	if err := cmp.Or(r.invalid, asFault(ops.InputErr(ctx))); err != nil || r.atTurn == nil {
		return err
	}
	return r.atTurn(ctx)
}

func (s *Session) open(name string, r *request) (*call, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closing:
		return nil, ErrClosed
	case s.failure != nil && !s.book.owes(name):
		return &call{verdict: s.failure}, nil
	case s.joining != nil:
		return nil, errJoined
	}
	s.unreturnedJoin = nil
	s.progress.calls++
	if r.settings != nil { // each update makes one such call
		s.progress.updates++
	}
	return s.book.open(name), nil
}

// takeTurn contributes a call's data, or its fault.
func (s *Session) takeTurn(name string, c *call, r *request, fault error, done callback.Done) {
	var claim string
	if fault != nil {
		claim = string(backend.EncodeError(fault))
	} else {
		claim = r.encode()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	c.request, c.ready, c.done, c.fault, c.claim = r, true, done, fault, claim
	c.turn = s.timeline.now()
	if c.verdict != nil {
		c.finish(c.verdict)
		return
	}
	s.offer(name)
	s.flush()
}
