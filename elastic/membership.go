package elastic

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/elastic/internal/board"
	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/elastic/rendezvous"
	"github.com/varflow/varflow/internal/comm/rankreport"
	"github.com/varflow/varflow/internal/comm/viewgroup"
)

// membership is the shell around the protocol's machine. One goroutine, in run, feeds the machine with the rendezvous's news,
// the view's report and the time, and does what it asks. It waits for nothing else, so no op and no outage holds it up.
type membership struct {
	process    *process
	rendezvous rendezvous.Rendezvous
	board      *board.Board
	settings   viewgroup.Settings
	machine    *protocol.Machine

	first  chan *View // gets the first view, as each view's next does the one after, or is closed
	drains chan *View // gets each view once it has been drained

	helpers sync.WaitGroup

	// The rest belongs to run.
	latest    *connector // of the latest view that the process has entered, or nil
	isMember  bool       // the latest view has yet to be settled
	drained   *View      // the latest view that has been drained
	leftOut   bool       // the process has been left out, and has yet to ask to join again
	hub       board.Hub  // of the highest view, which may come before that view does
	outage    error
	tooFewFor time.Duration
}

// liveThroughViews returns when the process has stopped, and nothing is left of its views.
func (m *membership) liveThroughViews(train func(context.Context, *View) error) (stop protocol.Stop) {
	stopped := make(chan struct{})
	m.helpers.Go(func() {
		defer close(stopped)
		stop = m.run()
	})
	defer m.helpers.Wait()
	for v := <-m.first; v != nil; v = <-v.next {
		v.run(train)
		select {
		case m.drains <- v:
		case <-stopped:
		}
	}
	<-stopped
	return stop
}

func (m *membership) closeRendezvous() {
	if err := m.rendezvous.Close(); err != nil && !errors.Is(err, rendezvous.ErrGone) {
		m.process.log.Warn("the rendezvous has not heard that this process has left", zap.Error(err))
	}
}

// longestTick is fine enough for the shortest of the machine's times at the default PeerTimeout.
const longestTick = 50 * time.Millisecond

func (m *membership) tickPeriod() time.Duration {
	return max(min(m.machine.PeerTimeout()/100, longestTick), time.Millisecond)
}

func (m *membership) run() protocol.Stop {
	ctx, cancel := context.WithCancel(m.process.ctx)
	defer cancel()
	first, _ := m.board.Read(ctx) // The first cannot fail.
	m.learn(first)
	news, gone := make(chan board.News), make(chan error, 1)
	m.helpers.Go(func() { gone <- m.watch(ctx, news) })
	period, leaving := m.tickPeriod(), m.process.wantsToLeave.Done()
	ticker := time.NewTicker(period)
	defer ticker.Stop()

	for {
		if m.process.isLeaving() {
			m.machine.Leave()
			leaving = nil
		}
		for _, action := range m.machine.Advance() {
			if stop, ok := action.(protocol.Stop); ok {
				return m.stop(stop)
			}
			m.perform(ctx, action)
		}
		m.process.someoneWaits.Store(m.machine.WantsRegroup())
		m.process.status.isSpare.Store(m.machine.IsSpare())
		if period != m.tickPeriod() {
			period = m.tickPeriod()
			ticker.Reset(period)
		}

		var report chan protocol.Report
		if m.isMember {
			report = m.latest.view.report
		}
		select {
		case n := <-news:
			m.learn(n)
		case r := <-report:
			r.Leaving = m.process.isLeaving()
			m.machine.Sealed(r)
		case v := <-m.drains:
			m.drained = v
			m.askToJoinIfDrained()
		case <-ticker.C:
			m.tick(period)
		case <-leaving:
		case err := <-gone:
			m.process.fail(fmt.Errorf("elastic: %w", err))
			return m.stop(protocol.Stop{Reason: protocol.Left})
		}
	}
}

// watch returns when ctx ends, or the process counts as gone.
func (m *membership) watch(ctx context.Context, news chan<- board.News) error {
	for {
		n, err := m.board.Read(ctx)
		if err != nil {
			return err
		}
		select {
		case news <- n:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (m *membership) learn(news board.News) {
	for id, presence := range news.Processes {
		m.machine.SetPresence(id, presence)
	}
	for _, record := range news.Records {
		m.machine.Learn(record)
	}
	for _, hub := range news.Hubs {
		if hub.View > m.hub.View {
			m.hub = hub
		}
	}
	m.passHubOn()
	if len(news.Ignored) > 0 {
		m.process.log.Warn("ignoring what a stranger has written to the rendezvous", zap.Int("keys", len(news.Ignored)), zap.Error(news.Ignored[0]))
	}
}

func (m *membership) passHubOn() {
	if m.latest != nil && m.hub.View == m.latest.view.record.Number {
		select {
		case m.latest.hub <- m.hub:
		default: // It has it already.
		}
	}
}

func (m *membership) tick(period time.Duration) {
	outage := m.board.Outage()
	if outage != nil && m.outage == nil {
		m.process.log.Warn("the rendezvous is failing, so steps go on and regroups wait", zap.Error(outage))
	}
	m.outage = outage
	m.process.status.hasOutage.Store(outage != nil)
	m.machine.SetOutage(outage != nil)
	m.machine.Elapse(period)

	before, patience := m.tooFewFor, m.machine.PeerTimeout()
	switch tooFew := m.machine.HasTooFewRanks(); {
	case tooFew:
		m.tooFewFor += period
		rankreport.TellStanding(rankreport.TooFew)
	case before > 0:
		m.tooFewFor = 0
		rankreport.TellStanding(rankreport.Working)
	}
	m.process.status.hasTooFewRanks.Store(m.tooFewFor > 0)
	if before < patience && m.tooFewFor >= patience {
		m.process.log.Warn("the job has too few ranks, and waits for more", zap.Stringer("for at most", m.process.cfg.RegroupTimeout))
	}
}

func (m *membership) perform(ctx context.Context, action protocol.Action) {
	switch a := action.(type) {
	case protocol.Publish:
		entry := m.board.Encode(a.Record)
		m.helpers.Go(func() { _ = m.board.Write(ctx, entry) }) // It fails only if the process stops, or is about to.
	case protocol.Seal:
		m.latest.view.seal(sealFor(a, m.latest.view.rank))
	case protocol.Enter:
		m.enter(a)
	case protocol.LeftOut:
		m.process.log.Warn("the job has gone on without this process, which drops its state and asks to join again")
		m.settleLatest(protocol.Decision{})
		m.process.dropState()
		m.leftOut = true
		m.askToJoinIfDrained()
	}
}

func sealFor(a protocol.Seal, rank int) seal {
	s := seal{reason: protocol.Broken, cause: errAnotherHasSealed}
	switch {
	case a.Gone >= 0:
		s.cause, s.accused = backend.Lost(a.Gone, errGone), []int{a.Gone}
	case len(a.Unheard) > 0:
		s.cause, s.accused = backend.Lost(a.Unheard[0], fmt.Errorf("it reaches the rendezvous, and not rank %d", rank)), a.Unheard
	}
	return s
}

// askToJoinIfDrained keeps a process whose train hangs from getting a place, in which it would hold all ranks up.
func (m *membership) askToJoinIfDrained() {
	if m.leftOut && m.drained == m.latest.view {
		m.leftOut = false
		m.machine.AskToJoin()
	}
}

func (m *membership) enter(a protocol.Enter) {
	p, successor := m.process, m.successor()
	m.settleLatest(a.View.Decision)
	p.someoneWaits.Store(false)
	p.status.isSpare.Store(false)
	rankreport.TellStanding(rankreport.Working)
	p.log.Info("entering a view", zap.Int("view", a.View.Number), zap.Int("rank", a.Rank), zap.Int("size", len(a.View.Members)))

	v := p.newView(a.View, a.Rank, len(a.View.Members))
	c := &connector{view: v, board: m.board, settings: m.settings, hub: make(chan board.Hub, 1)}
	m.latest, m.isMember = c, true
	m.passHubOn()
	m.helpers.Go(func() {
		v.serve(c.open)
		if v.group != nil {
			_ = v.group.CloseWithError(v.regrouped) // The view is over, and nothing depends on how its group ends.
		}
	})
	successor <- v
}

// successor returns the channel from which Run's goroutine takes the next view.
func (m *membership) successor() chan *View {
	if m.latest == nil {
		return m.first
	}
	return m.latest.view.next
}

func (m *membership) settleLatest(decision protocol.Decision) {
	if m.isMember {
		m.isMember = false
		m.latest.view.settle(decision)
	}
}

func (m *membership) stop(stop protocol.Stop) protocol.Stop {
	m.settleLatest(stop.Decision)
	close(m.successor())
	return stop
}
