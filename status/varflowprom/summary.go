package varflowprom

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/varflow/varflow/status/live"
)

// labels are those of every metric.
type labels struct {
	kind live.Kind
	rank int
}

// counts are the numbers of a status that never go down.
type counts struct{ ended, failed, cameLast uint64 }

func countsOf(s *live.Status) counts { return counts{s.Ended, s.Failed, s.CameLast} }

// summary is all statuses that have the same labels, at one scrape.
type summary struct {
	counts
	pending    uint64
	step       *int
	view, size int
	states     map[live.State]int
	longest    map[live.Phase]time.Duration
}

func newSummary(before counts) *summary {
	return &summary{counts: before, states: map[live.State]int{}, longest: map[live.Phase]time.Duration{}}
}

// add takes a status, and the counts that it had at the last scrape.
func (m *summary) add(s *live.Status, before counts, now time.Time) {
	m.ended += s.Ended - before.ended
	m.failed += s.Failed - before.failed
	m.cameLast += s.CameLast - before.cameLast
	m.pending += s.Pending
	m.view, m.size = max(m.view, s.View), max(m.size, s.Size)
	m.states[s.State]++
	if s.Step != nil && (m.step == nil || *s.Step > *m.step) {
		m.step = s.Step
	}
	if s.State == live.StateSpare { // It may wait for the whole job, with nothing wrong.
		return
	}
	for _, w := range s.Waits {
		m.longest[w.Phase] = max(m.longest[w.Phase], now.Sub(w.Since))
	}
}

// emit gives the metrics that mean something for a kind.
func (m *summary) emit(kind live.Kind, metric func(d *prometheus.Desc, t prometheus.ValueType, value float64, labels ...string)) {
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	for state, n := range m.states {
		metric(stateDesc, gauge, float64(n), string(state))
	}
	for phase, d := range m.longest {
		metric(waitDesc, gauge, d.Seconds(), string(phase))
	}
	if m.step != nil {
		metric(stepDesc, gauge, float64(*m.step))
	}
	if m.view > 0 {
		metric(viewDesc, gauge, float64(m.view))
	}
	if m.size > 0 {
		metric(sizeDesc, gauge, float64(m.size))
	}
	hasUses := kind == live.KindSession || kind == live.KindStore
	if hasUses || kind == live.KindEngine {
		metric(pendingDesc, gauge, float64(m.pending))
		metric(endedDesc, counter, float64(m.ended))
		metric(failedDesc, counter, float64(m.failed))
	}
	if hasUses {
		metric(lastDesc, counter, float64(m.cameLast))
	}
}
