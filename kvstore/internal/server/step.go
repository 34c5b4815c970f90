package server

import (
	"sync/atomic"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/base/guard"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/kvstore/internal/rounds"
	"github.com/varflow/varflow/kvstore/internal/summation"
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

// taskState is a task's work, and how far its present step has come.
type taskState struct {
	work
	fetchErr error        // of the fetches that have just ended
	unsent   atomic.Int32 // answers, and one more until all have been handed to their links

	entry  flight.Call
	waiter taskWaiter
}

// noSteps is embedded by work that lacks some of the steps.
type noSteps struct{}

func (noSteps) gather() ([]fetch, error) { return nil, nil }
func (noSteps) apply() error             { return nil }
func (noSteps) answer() ([]byte, error)  { return nil, nil }
func (noSteps) release()                 {}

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
