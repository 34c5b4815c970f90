package varflowprom

import (
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/varflow/varflow/status"
	"github.com/varflow/varflow/status/live"
)

// NewCollector returns the metrics of all engines, groups, sessions, stores and elastic jobs that are open in this process,
// whenever they were made. A scrape waits for no op and no other rank.
//
// The labels are kind and rank, and for some metrics state or phase. No name of an op, a use or a key is ever one. Those of
// one kind and rank are added up, so a series goes on when an elastic job has a new session. What one of them counts
// between the last scrape and its Close is left out.
func NewCollector() prometheus.Collector { return &collector{read: status.Read} }

func newDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("varflow_"+name, help, append([]string{"kind", "rank"}, labels...), nil)
}

var (
	stateDesc   = newDesc("state", "How many of a kind are in a state.", "state")
	stepDesc    = newDesc("step", "The step that a session, a store or an elastic job has reached.")
	viewDesc    = newDesc("view", "The number of the latest view of an elastic job.")
	sizeDesc    = newDesc("ranks", "The number of ranks in the job.")
	waitDesc    = newDesc("longest_wait_seconds", "How long the oldest wait in a phase has lasted, at least.", "phase")
	pendingDesc = newDesc("pending", "The ops of an engine, or the uses of a session or a store, that have yet to end.")
	endedDesc   = newDesc("ended_total", "The ops or uses that have ended, whether or not they have failed.")
	failedDesc  = newDesc("failed_total", "The ops or uses that have failed.")
	lastDesc    = newDesc("came_last_total", "The uses to which this rank came last.")
)

type collector struct {
	read func() live.Process

	// mu also covers the reading, so that no scrape adds older counts after another has added newer ones.
	mu     sync.Mutex
	seen   map[uint64]counts // by ID, at the last scrape
	totals map[labels]counts // of all that it has ever seen, which is at most one for each kind and rank
}

// Describe implements prometheus.Collector.
func (*collector) Describe(descs chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{stateDesc, stepDesc, viewDesc, sizeDesc, waitDesc, pendingDesc, endedDesc, failedDesc, lastDesc} {
		descs <- d
	}
}

// Collect implements prometheus.Collector.
func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	for l, s := range c.scrape() {
		rank := ""
		if l.rank >= 0 {
			rank = strconv.Itoa(l.rank)
		}
		s.emit(l.kind, func(d *prometheus.Desc, t prometheus.ValueType, value float64, more ...string) {
			metrics <- prometheus.MustNewConstMetric(d, t, value, append([]string{string(l.kind), rank}, more...)...)
		})
	}
}

// scrape adds to each counter what is new since the last scrape. A plain sum would go down when one of its parts closes.
func (c *collector) scrape() map[labels]*summary {
	c.mu.Lock()
	defer c.mu.Unlock()
	process := c.read()
	summaries, seen := map[labels]*summary{}, make(map[uint64]counts, len(process.Statuses))
	for l, total := range c.totals { // A scrape between two views finds no session, and must not end its series.
		summaries[l] = newSummary(total)
	}
	for i := range process.Statuses {
		s := &process.Statuses[i]
		l := labels{s.Kind, s.Rank}
		if summaries[l] == nil {
			summaries[l] = newSummary(counts{})
		}
		summaries[l].add(s, c.seen[s.ID], process.Time)
		seen[s.ID] = countsOf(s)
	}
	c.seen, c.totals = seen, make(map[labels]counts, len(summaries))
	for l, s := range summaries {
		c.totals[l] = s.counts
	}
	return summaries
}
