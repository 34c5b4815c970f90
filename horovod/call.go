package horovod

import (
	"cmp"
	"context"
	"fmt"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/horovod/internal/match"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// call is one use of a name on this rank. Its fields are under Session.mu until the executor has it.
type call struct {
	request
	counted bool // Close waits for it

	// Set when the op has its turn.
	ready bool
	done  callback.Done // nil if the engine refused the op
	fault error         // contributed in place of data
	part  match.Part

	verdict error // if it failed before its turn
}

// request is what a caller asks for.
type request struct {
	signature
	options
	dsts, srcs []*tensor.Tensor
	invalid    error
}

func (c *call) finish(err error) {
	if c.done != nil {
		c.done(err)
	}
	c.verdict, c.request = err, request{}
}

// maxNameBytes bounds a name, which travels between the ranks.
const maxNameBytes = 4096

// push pushes the op of a request. The op is an Always op, so that it can tell the other ranks of a failed input, and
// has an OnComplete to tell them if the engine refuses it.
func (s *Session) push(ctx context.Context, name string, r *request) {
	op := ops.Op{Name: r.kind.String() + " " + name, Always: true, Priority: r.priority}
	access := make([]vars.Access, 0, len(r.dsts)+len(r.srcs))
	for _, t := range r.srcs {
		access = append(access, vars.Read(t))
	}
	for _, t := range r.dsts {
		access = append(access, vars.Overwrite(t))
	}

	var c *call
	if len(name) > maxNameBytes {
		op.Name, op.Invalid = r.kind.String(), fmt.Errorf("a name of %d bytes: the limit is %d", len(name), maxNameBytes)
	} else if c, op.Invalid = s.open(name); c != nil {
		started := false
		op.Async = func(ctx context.Context, done callback.Done) {
			started = true
			s.takeTurn(name, c, r, cmp.Or(r.invalid, asFault(ops.InputErr(ctx))), done)
		}
		op.OnComplete = func(err error) {
			if !started {
				s.takeTurn(name, c, r, err, nil)
			}
		}
	}
	s.engine.Push(ctx, op, access...)
}

func (s *Session) open(name string) (*call, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closing:
		return nil, ErrClosed
	case s.failure != nil:
		return &call{verdict: s.failure}, nil
	}
	return s.book.open(name), nil
}

// takeTurn contributes a call's data, or its fault.
func (s *Session) takeTurn(name string, c *call, r *request, fault error, done callback.Done) {
	part := match.Part{Name: name}
	if fault != nil {
		part.Fault = match.Claim{Rank: s.Rank(), Text: string(backend.EncodeError(fault))}
	} else {
		part.Call = match.Claim{Rank: s.Rank(), Text: r.encode()}
		part.Priority, part.Bytes = r.priority, r.bytes()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	c.request, c.ready, c.done, c.fault, c.part = *r, true, done, fault, part
	if c.verdict != nil {
		c.finish(c.verdict)
		return
	}
	s.offer(name)
	s.flush()
}
