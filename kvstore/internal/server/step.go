package server

import (
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/guard"
	"github.com/varflow/varflow/internal/wire"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/rounds"
	"github.com/varflow/varflow/kvstore/internal/summation"
	"github.com/varflow/varflow/tensor"
)

// work is what the steps of one kind of task do. Its methods run on the runners, one at a time.
type work interface {
	// gather returns what has to be fetched before it is called again, or nothing once it has all.
	gather() ([]fetch, error)
	apply() error
	// answer returns what the requests that read are to get. It stays as it is until release.
	answer() ([]byte, error)
	// release gives back the memory that the task has had room for. It may be called several times.
	release()
}

// fetch asks for some of the body of one of a task's requests.
type fetch = summation.Fetch

// job is a task's work, and the state of its present step.
type job struct {
	work
	fetchErr error        // of the fetches that have just ended
	unsent   atomic.Int32 // answers, and one more until all have been handed to their links
}

// noSteps is embedded by work that lacks some of the steps.
type noSteps struct{}

func (noSteps) gather() ([]fetch, error) { return nil, nil }
func (noSteps) apply() error             { return nil }
func (noSteps) answer() ([]byte, error)  { return nil, nil }
func (noSteps) release()                 {}

// plan is the machine's Plan. It runs under the lock, so it calls none of the user's code and allocates no data.
func (s *Server) plan(t *task) (cost rounds.Cost, err error) {
	first := t.Requests[0].Value
	for _, r := range t.Requests[1:] {
		if reflect.TypeOf(r.Value.Ask) != reflect.TypeOf(first.Ask) {
			return cost, fmt.Errorf("key %q: a round has both %T and %T: %w", first.key.name, first.Ask, r.Value.Ask, wire.ErrMalformed)
		}
	}
	var w work
	switch ask := first.Ask.(type) {
	case *protocol.Init:
		w, cost, err = s.planInit(first, ask)
	case *protocol.Drop:
		w = &dropWork{server: s, key: first.key}
	default:
		w, cost, err = s.planUse(t)
	}
	t.Work.work = w
	return cost, err
}

// planUse is for the tasks that need a share of their key.
func (s *Server) planUse(t *task) (work, rounds.Cost, error) {
	first := t.Requests[0].Value
	h := first.key.holding.Load()
	if h == nil {
		return nil, rounds.Cost{}, fmt.Errorf("%w %q", ErrUnknownKey, first.key.name)
	}
	target := target{s, first.key.name, h}
	switch ask := first.Ask.(type) {
	case *protocol.Push:
		return target.planPush(t)
	case *protocol.Assign:
		return target.planAssign(t)
	case *protocol.Pull:
		return target.planPull(first, ask)
	case *protocol.SetState:
		return target.planSetState(first)
	default:
		return target.planGetState()
	}
}

// target is the share on which a task works.
type target struct {
	server *Server
	key    string
	*holding
}

// step carries out the step that is due. If that has not ended when it returns, its end is reported from elsewhere.
func (s *Server) step(t *task) (ended bool, err error) {
	if t.Err != nil {
		return s.conclude(t, result{}, t.Err)
	}
	var r result
	_, err = guard.Call(func() (err error) {
		switch t.Step {
		case rounds.Gather:
			if t.Work.fetchErr != nil {
				return t.Work.fetchErr
			}
			r.fetches, err = t.Work.gather()
		case rounds.Apply:
			err = t.Work.apply()
		default:
			r.answer, err = t.Work.answer()
		}
		return err
	}, func(exit error) {
		_, _ = s.conclude(t, result{}, exit) // A step that has failed leaves nothing to wait for.
		s.done(t, exit)
	})
	return s.conclude(t, r, err)
}

// result is what a step has for the links.
type result struct {
	fetches []fetch
	answer  []byte
}

func (s *Server) conclude(t *task, r result, err error) (ended bool, _ error) {
	switch {
	case t.Step == rounds.Answer && err == nil:
		return s.reply(t, r.answer), nil
	case t.Step == rounds.Gather && err == nil:
		s.fetch(t, r.fetches)
		return len(r.fetches) == 0, nil
	}
	if t.Work.work != nil { // It is nil if the task has failed before it had a plan.
		t.Work.release()
	}
	if t.Step == rounds.Answer {
		for _, r := range t.Requests {
			r.Value.Fail(err)
		}
	}
	return true, err
}

// fetch has the task's step go on once all the fetches have ended.
func (s *Server) fetch(t *task, fetches []fetch) {
	if len(fetches) == 0 {
		return
	}
	ends := callback.Split(func(err error) {
		t.Work.fetchErr = err
		s.again(t)
	}, len(fetches))
	for i, f := range fetches {
		t.Requests[f.Push].Value.Fetch(f.From, f.Into, ends[i])
	}
}

// reply answers all requests, and tells whether their answers have gone already.
func (s *Server) reply(t *task, answer []byte) (gone bool) {
	j := &t.Work
	var sent func()
	if len(answer) > protocol.InlineBytes { // A shorter one is copied at once.
		sent = func() {
			if j.noteSent() {
				s.done(t, nil)
			}
		}
	}
	j.unsent.Store(1)
	// This rank's own answer is a copy, which can be made while the links send theirs.
	for _, own := range [...]bool{false, true} {
		for _, r := range t.Requests {
			switch {
			case r.Value.IsOwn() != own:
			case !r.Reads:
				r.Value.Reply(nil, nil)
			default:
				j.unsent.Add(1)
				if !r.Value.Reply(answer, sent) {
					j.unsent.Add(-1)
				}
			}
		}
	}
	return j.noteSent()
}

// noteSent counts unsent down, and tells whether that was the last.
func (j *job) noteSent() bool {
	isLast := j.unsent.Add(-1) == 0
	if isLast {
		j.release()
	}
	return isLast
}

// wholeBody is for work that needs all of the first request's body at once.
type wholeBody struct {
	request request
	fetched []byte
}

// gather is that of work.
func (b *wholeBody) gather() ([]fetch, error) {
	if b.fetched != nil {
		return nil, nil
	}
	b.fetched = tensor.NewBuffer(tensor.U8, b.request.Size).Bytes()
	return []fetch{{Into: b.fetched}}, nil
}

func (b *wholeBody) bytes() []byte {
	if b.request.AtHand() {
		return b.request.Body
	}
	return b.fetched
}
