package rounds_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/varflow/varflow/kvstore/internal/rounds"
)

const pushesPerKey = 4

var errInjected = errors.New("injected")

// A run goes on until no event is possible, so a task that is stuck leaves the machine busy.
func TestInvariantsHoldInAnyOrderOfEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSimulation(t)
		for events := s.events(); len(events) > 0; events = s.events() {
			events[rapid.IntRange(0, len(events)-1).Draw(t, "event")]()
			for due := s.machine.Next(); due != nil; due = s.machine.Next() {
				s.running = append(s.running, due)
			}
			s.checkKeys()
			s.checkRoom()
		}
		require.Empty(t, s.unanswered)
		require.True(t, s.machine.Idle())
		require.Empty(t, s.machine.Awaited())
	})
}

// simulation is the workers and the shell around one machine.
type simulation struct {
	t        *rapid.T
	cfg      config
	machine  *machine
	inRounds bool

	clients    []*client
	news       []func() // of workers that stop early, which the machine has yet to hear
	running    []*task
	unanswered map[*request]*client
}

// client is one worker's use of one key. It makes a request only once its last has been answered.
type client struct {
	worker           int
	keyName          string
	key              *key
	clock, lastClock int
	waits            bool
}

func newSimulation(t *rapid.T) *simulation {
	s := &simulation{t: t, inRounds: rapid.Bool().Draw(t, "inRounds"), unanswered: map[*request]*client{}}
	s.cfg = config{Workers: rapid.IntRange(1, 4).Draw(t, "workers"), Room: 10, Plan: plan}
	if !s.inRounds {
		s.cfg.MaxStaleness = rapid.IntRange(0, 2).Draw(t, "staleness")
	}
	s.machine = rounds.New(s.cfg)
	keys := []*key{s.machine.NewKey(), s.machine.NewKey()}
	for worker := range s.cfg.Workers {
		last := pushesPerKey
		if s.rarely("stops") {
			last = s.stopEarly(worker)
		}
		for i, name := range []string{"a", "b"} {
			s.clients = append(s.clients, &client{worker: worker, keyName: name, key: keys[i], lastClock: last})
		}
	}
	return s
}

// stopEarly returns a worker's last clock. The news can come at any time, and so can overtake its requests.
func (s *simulation) stopEarly(worker int) int {
	last := rapid.IntRange(0, pushesPerKey-1).Draw(s.t, "last")
	if s.inRounds && rapid.Bool().Draw(s.t, "endsRounds") {
		s.news = append(s.news, func() { s.machine.EndRounds(last, errInjected) })
	} else {
		s.news = append(s.news, func() { s.machine.Depart(worker, errInjected) })
	}
	return last
}

// rarely draws from the middle of a range, since rapid favours the ends.
func (s *simulation) rarely(label string) bool { return rapid.IntRange(0, 4).Draw(s.t, label) == 2 }

// events returns all that can happen next.
func (s *simulation) events() (events []func()) {
	for _, c := range s.clients {
		if !c.waits && c.clock < c.lastClock {
			events = append(events, func() { s.request(c) })
		}
	}
	for i := range s.running {
		events = append(events, func() { s.endStep(i) })
	}
	if len(s.news) > 0 {
		events = append(events, func() {
			s.news[0]()
			s.news = s.news[1:]
		})
	}
	return events
}

func (s *simulation) request(c *client) {
	r := &request{Worker: c.worker, Priority: rapid.IntRange(-1, 1).Draw(s.t, "priority"), Writes: !s.rarely("pull")}
	r.Reads = !r.Writes || rapid.Bool().Draw(s.t, "pulls")
	r.Value = details{key: c.keyName, refused: s.rarely("refused"), cost: rounds.Cost{
		Room: rapid.SampledFrom([]int{6, 5, 0, 11, 4}).Draw(s.t, "room"), Gathers: rapid.Bool().Draw(s.t, "gathers"),
	}}
	if r.Writes {
		c.clock++
	}
	r.Clock = c.clock
	switch {
	case r.Writes && s.inRounds:
		r.Serial = c.clock
	case r.Writes && s.rarely("skip"):
		s.machine.Count(c.key, c.worker, c.clock)
		return
	}
	c.waits = true
	s.unanswered[r] = c
	s.machine.Arrive(c.key, r)
}

func (s *simulation) endStep(i int) {
	t := s.running[i]
	s.running = slices.Delete(s.running, i, i+1)
	switch {
	case t.Step == rounds.Gather && s.rarely("again"):
		s.machine.Again(t)
		return
	case t.Step == rounds.Apply && s.inRounds:
		require.Len(s.t, t.Requests, s.cfg.Workers, "a round that lacks a worker was applied")
	case t.Step == rounds.Answer:
		for _, r := range t.Requests {
			require.NotNil(s.t, s.unanswered[r], "a request was answered twice")
			s.unanswered[r].waits = false
			delete(s.unanswered, r)
		}
	}
	var err error
	if s.rarely("fails") {
		err = errInjected
	}
	s.machine.Done(t, err)
}

func (s *simulation) checkKeys() {
	uses, applied := map[string]int{}, map[string]bool{}
	for _, t := range s.running {
		name := t.Requests[0].Value.key
		reads := slices.ContainsFunc(t.Requests, func(r *request) bool { return r.Reads })
		switch {
		case t.Step == rounds.Apply:
			uses[name]++
			applied[name] = true
		case t.Step == rounds.Answer && t.Err == nil && reads:
			uses[name]++
		}
	}
	for name := range applied {
		require.Equal(s.t, 1, uses[name], "an Apply overlaps another use of its key")
	}
}

func (s *simulation) checkRoom() {
	room, holders := 0, 0
	for _, t := range s.running {
		first := t.Requests[0]
		hasReleased := t.Err != nil || (first.Writes && t.Step == rounds.Answer)
		if !hasReleased && first.Value.cost.Room > 0 {
			room += first.Value.cost.Room
			holders++
		}
	}
	if holders > 1 {
		require.LessOrEqual(s.t, room, s.cfg.Room)
	}
}
