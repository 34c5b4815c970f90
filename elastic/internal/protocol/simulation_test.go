package protocol_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/elastic/rendezvous"
	"github.com/varflow/varflow/internal/testsupport/testsize"
)

// The simulation runs real machines and replicas in a shell of its own, one event at a time, in a seeded order.

const (
	simulatedSteps = 6
	tick           = 50 * time.Millisecond
)

type world struct {
	t         *testing.T
	random    *rand.Rand
	processes []*process
	keys      map[string]bool                  // that the rendezvous has
	history   []news                           // all that it has told
	votes     map[[2]int]map[int]protocol.Vote // by view and step, and then by rank
	// applied has, for each step that anyone has applied, the view that computed it.
	applied map[int]int
	// reached has the situations that have occurred, over all worlds.
	reached map[string]int
}

// news is a record, or a presence.
type news struct {
	record   protocol.Record
	id       string
	presence rendezvous.Presence
}

type process struct {
	id      string
	machine *protocol.Machine
	replica protocol.Replica
	state   []int // for each step that has ended, the view that computed it, or 0 if it was skipped

	view            *protocol.View // nil for an outsider
	rank            int
	sealed, trained bool
	leaving         bool

	inbox      []news
	outbox     []protocol.Record
	dead       bool
	stoppedFor int // events
	stop       *protocol.Stop
}

func (w *world) addProcess() {
	p := &process{id: fmt.Sprint("p", len(w.processes))}
	self := protocol.JoinRequest{Process: protocol.Process{ID: p.id, Order: w.random.IntN(4)}, Expected: 3}
	p.machine = protocol.New(protocol.Config{Self: self, RegroupTimeout: time.Hour, StepAttempts: -1})
	w.processes = append(w.processes, p)
	for _, n := range w.history {
		p.learn(n)
	}
	w.tell(news{id: p.id, presence: rendezvous.Present})
	w.advance(p)
}

func (w *world) tell(n news) {
	w.history = append(w.history, n)
	for _, p := range w.processes {
		p.inbox = append(p.inbox, n)
	}
}

func (p *process) learn(n news) {
	if n.record != nil {
		p.machine.Learn(n.record)
	} else {
		p.machine.SetPresence(n.id, n.presence)
	}
}

func (p *process) isActive() bool { return !p.dead && p.stop == nil }

// deliver gives a process any record, or the oldest news, since the presences of one process come in order.
func (w *world) deliver(p *process) {
	if len(p.inbox) == 0 {
		return
	}
	i := w.random.IntN(len(p.inbox))
	if p.inbox[i].record == nil {
		i = 0
	}
	p.learn(p.inbox[i])
	p.inbox = slices.Delete(p.inbox, i, i+1)
}

func (w *world) publish(p *process) {
	if len(p.outbox) == 0 {
		return
	}
	i := w.random.IntN(len(p.outbox))
	record := p.outbox[i]
	p.outbox = slices.Delete(p.outbox, i, i+1)
	if view, ok := record.(protocol.View); ok {
		if key := fmt.Sprint("view ", view.Number); !w.keys[key] {
			w.keys[key] = true
			w.checkView(view)
		} else {
			w.reached["a proposal loses"]++
			return
		}
	}
	w.tell(news{record: record})
}

func (w *world) checkView(view protocol.View) {
	if view.Restart {
		require.Empty(w.t, w.applied, "the job begins again after a step")
		return
	}
	for step := range w.applied {
		require.Less(w.t, step, view.Step, "a view has lost a step: %+v", view)
	}
}

func (w *world) advance(p *process) {
	for _, action := range p.machine.Advance() {
		switch a := action.(type) {
		case protocol.Publish:
			p.outbox = append(p.outbox, a.Record)
		case protocol.Seal:
			w.seal(p, protocol.Broken)
		case protocol.Enter:
			w.settle(p, a.View.Decision)
			require.True(w.t, !p.replica.Holds || p.replica.Step == a.View.Step, "a holder is not at the step of its view")
			p.view, p.rank, p.sealed, p.trained = &a.View, a.Rank, false, false
		case protocol.LeftOut:
			w.reached["a live process is left out"]++
			w.settle(p, protocol.Decision{})
			p.replica.Drop()
			p.view = nil
			p.machine.AskToJoin()
		case protocol.Stop:
			w.settle(p, a.Decision)
			if a.Reason == protocol.StateLost {
				require.False(w.t, slices.ContainsFunc(w.membersOf(&a.View), (*process).isLiveHolder), "the state is given up for lost")
			}
			p.stop = &a
			w.tell(news{id: p.id, presence: rendezvous.Gone})
		}
	}
}

func (w *world) settle(p *process, d protocol.Decision) {
	if outcome := p.replica.Adopt(d); outcome != protocol.Undone {
		w.reached[fmt.Sprint("a decision gives the outcome ", outcome)]++
		w.endStep(p, outcome)
	}
}

func (w *world) endStep(p *process, outcome protocol.Outcome) {
	step := len(p.state)
	if outcome == protocol.Skipped {
		p.state = append(p.state, 0)
		return
	}
	if earlier, ok := w.applied[step]; ok {
		require.Equal(w.t, earlier, p.view.Number, "step %d is applied twice", step)
	}
	w.applied[step] = p.view.Number
	p.state = append(p.state, p.view.Number)
}

func (w *world) seal(p *process, reason protocol.Reason) {
	if p.view != nil && !p.sealed {
		p.sealed = true
		report := protocol.Report{View: p.view.Number, Replica: p.replica, Reason: reason, Ready: p.trained, Trained: p.trained, Leaving: p.leaving}
		if reason == protocol.Broken && w.random.IntN(3) == 0 {
			report.Accused = []int{w.random.IntN(len(p.view.Members))}
		}
		p.machine.Sealed(report)
	}
}

// membersOf returns the processes that are in a view and have not left it, dead or alive.
func (w *world) membersOf(view *protocol.View) (members []*process) {
	for _, p := range w.processes {
		if p.view != nil && p.view.Number == view.Number {
			members = append(members, p)
		}
	}
	return members
}

// work takes a member one event further.
func (w *world) work(p *process) {
	if p.view == nil || p.sealed {
		return
	}
	if !p.trained {
		w.takeState(p)
		return
	}
	ballot := [2]int{p.view.Number, p.replica.Step}
	if p.replica.Vote == protocol.Unprepared {
		vote := []protocol.Vote{protocol.Good, protocol.Bad}[w.random.IntN(8)/7]
		if p.replica.Step == simulatedSteps {
			vote = protocol.Last
		}
		p.replica.Prepare(vote)
		if w.votes[ballot] == nil {
			w.votes[ballot] = map[int]protocol.Vote{}
		}
		w.votes[ballot][p.rank] = vote
		return
	}
	if len(w.votes[ballot]) < len(p.view.Members) {
		return
	}
	if p.replica.Vote == protocol.Last {
		w.seal(p, protocol.Completed)
		return
	}
	outcome := protocol.Applied
	for _, vote := range w.votes[ballot] {
		if vote == protocol.Bad {
			outcome = protocol.Skipped
		}
	}
	p.replica.End(outcome, nil)
	w.endStep(p, outcome)
	if p.machine.WantsRegroup() || p.leaving {
		w.seal(p, protocol.Planned)
	}
}

// takeState needs all members to have entered the view. None can have ended a step before this one has trained.
func (w *world) takeState(p *process) {
	members := w.membersOf(p.view)
	if len(members) < len(p.view.Members) {
		return
	}
	donor := slices.IndexFunc(members, func(m *process) bool { return m.replica.Holds })
	switch {
	case donor >= 0 && p.replica.Holds:
		require.Equal(w.t, members[donor].state, p.state, "two holders differ")
	case donor >= 0:
		p.state = slices.Clone(members[donor].state)
	case p.view.Restart:
		p.state = nil
	default:
		w.seal(p, protocol.Failed)
		return
	}
	p.replica.Hold(len(p.state))
	p.trained = true
}

func (w *world) missHeartbeats(p *process) {
	for _, other := range w.processes {
		if other.dead && p.view != nil && slices.ContainsFunc(p.view.Members, func(m protocol.Process) bool { return m.ID == other.id }) {
			w.seal(p, protocol.Broken)
		}
	}
}

// fault spares the last holder.
func (w *world) fault(p *process) {
	isOtherHolder := func(other *process) bool {
		return other != p && other.isActive() && !other.leaving && other.replica.Holds && other.view != nil && other.trained && !other.sealed
	}
	switch kind := w.random.IntN(7); {
	case kind == 0:
		w.addProcess()
	case kind == 1:
		w.seal(p, protocol.Broken)
	case kind == 2:
		p.stoppedFor = w.random.IntN(400)
	case !slices.ContainsFunc(w.processes, isOtherHolder):
	case kind == 3 && p.trained && !p.sealed && p.replica.Vote != protocol.Last: // The last vote follows all applies.
		p.replica.Drop()
		w.seal(p, protocol.Failed)
	case kind == 6:
		p.leaving = true
		p.machine.Leave()
	case kind >= 4:
		p.dead = true
		w.tell(news{id: p.id, presence: []rendezvous.Presence{rendezvous.Gone, rendezvous.Silent}[kind-4]})
	}
}

// run returns when no process is active, or after far more events than a job needs.
func (w *world) run(faults int) {
	for event := 0; event < 20_000 && slices.ContainsFunc(w.processes, (*process).isActive); event++ {
		p := w.processes[w.random.IntN(len(w.processes))]
		if p.stoppedFor--; !p.isActive() {
			continue
		}
		switch kind := w.random.IntN(100); {
		case p.stoppedFor > 0:
			continue
		case kind < 3 && faults > 0:
			faults--
			w.fault(p)
		case kind < 15:
			p.machine.Elapse(5 * tick)
			w.missHeartbeats(p)
		case kind < 50:
			w.deliver(p)
		case kind < 65:
			w.publish(p)
		default:
			w.work(p)
		}
		if !p.dead {
			w.advance(p)
		}
	}
}

func (p *process) isLiveHolder() bool { return p.isActive() && p.replica.Holds }

func (p *process) hasFinished() bool { return p.stop != nil && p.stop.Reason == protocol.JobFinished }

func TestNoStepIsLostOrRepeatedAndTheJobFinishes(t *testing.T) {
	reached, seeds, unfinished := map[string]int{}, testsize.Choose(500, 5000), 0
	for seed := range uint64(seeds) {
		w := &world{
			t: t, random: rand.New(rand.NewPCG(seed, 0)), reached: reached,
			keys: map[string]bool{}, votes: map[[2]int]map[int]protocol.Vote{}, applied: map[int]int{},
		}
		for range 3 {
			w.addProcess()
		}
		w.run(int(seed % 8))

		// The faults spare a holder, but that one may yet be left out for being slow. Then the state can be lost.
		if !slices.ContainsFunc(w.processes, (*process).hasFinished) {
			unfinished++
			require.False(t, slices.ContainsFunc(w.processes, (*process).isLiveHolder), "seed %d: the job is stuck", seed)
		}
		for _, p := range w.processes {
			if p.stop == nil {
				continue
			}
			reached[fmt.Sprint("a stop for the reason ", p.stop.Reason)]++
			if p.stop.Reason != protocol.JobFinished {
				continue
			}
			require.Len(t, p.state, simulatedSteps, "seed %d", seed)
			for step, view := range p.state {
				require.Equal(t, w.applied[step], view, "seed %d, step %d", seed, step)
			}
		}
	}
	t.Log(reached, unfinished)
	require.Less(t, unfinished, seeds/100)
	for _, situation := range []string{
		"a proposal loses", "a live process is left out",
		fmt.Sprint("a decision gives the outcome ", protocol.Applied), fmt.Sprint("a decision gives the outcome ", protocol.Skipped),
		fmt.Sprint("a stop for the reason ", protocol.JobFinished), fmt.Sprint("a stop for the reason ", protocol.TooLate),
	} {
		require.Positive(t, reached[situation], situation)
	}
}
