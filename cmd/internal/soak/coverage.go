package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
)

// feature is a part of the product whose results the oracle checks.
type feature string

const (
	engineOps         feature = "engine ops"
	copies            feature = "copies"
	allReduces        feature = "all-reduces"
	compressedReduces feature = "compressed all-reduces"
	broadcasts        feature = "broadcasts"
	allGathers        feature = "all-gathers"
	sends             feature = "sends and receives"
	joins             feature = "Join"
	densePushes       feature = "dense pushes"
	compressedPushes  feature = "compressed pushes"
	sparsePushes      feature = "sparse pushes"
	densePulls        feature = "dense pulls"
	sparsePulls       feature = "sparse pulls"
	folderCheckpoints feature = "a folder's checkpoints"
	storeCheckpoints  feature = "a kvstore's checkpoints"
	elasticSteps      feature = "elastic steps"
)

var features = []feature{
	engineOps, copies, allReduces, compressedReduces, broadcasts, allGathers, sends, joins, densePushes, compressedPushes,
	sparsePushes, densePulls, sparsePulls, folderCheckpoints, storeCheckpoints, elasticSteps,
}

// column is a kind of check. The last three count those of the values that met another feature or a fault.
type column string

const (
	values     column = "values"
	failures   column = "failures"
	onDevice   column = "on a device"
	replayed   column = "replayed"
	withFaults column = "with faults"
)

var columns = []column{values, failures, onDevice, replayed, withFaults}

// fault is something that befalls a job or an episode. It counts only once it has had its effect, and that was right.
type fault string

const (
	// These befall an episode.
	noFault     fault = "no fault"
	delays      fault = "delays"
	failedCall  fault = "a call that fails"
	cut         fault = "a rank cut off"
	hang        fault = "a call that hangs, and an abort"
	abort       fault = "an abort"
	earlyClose  fault = "a rank that closes early"
	deviceFault fault = "a device that faults once"
	deviceLoss  fault = "a device that is lost"

	// These befall the long job and the short ones.
	shortStop   fault = "a short SIGSTOP"
	longStop    fault = "a long SIGSTOP"
	kill        fault = "SIGKILL"
	stopAndKill fault = "SIGSTOP, and then SIGKILL"
	killInSave  fault = "SIGKILL as a save begins"

	// These befall an elastic job.
	memberJoins       fault = "elastic: a process joins"
	memberLeaves      fault = "elastic: a process leaves"
	memberKilled      fault = "elastic: SIGKILL"
	twoMembersKilled  fault = "elastic: SIGKILL of two"
	allMembersKilled  fault = "elastic: SIGKILL of all"
	allMembersLeave   fault = "elastic: all leave"
	memberPauses      fault = "elastic: a short SIGSTOP"
	memberStops       fault = "elastic: a long SIGSTOP"
	memberLosesDevice fault = "elastic: a device that is lost"
)

var (
	episodeFaults = []fault{noFault, delays, failedCall, cut, hang, abort, earlyClose, deviceFault, deviceLoss}
	elasticFaults = []fault{
		memberJoins, memberLeaves, memberKilled, twoMembersKilled, allMembersKilled, allMembersLeave, memberPauses, memberStops,
		memberLosesDevice,
	}
	faults = slices.Concat(episodeFaults, []fault{shortStop, longStop, kill, stopAndKill, killInSave}, elasticFaults)
)

// inspection is a check of a whole process or job, and not of a value. It counts only if it has passed.
type inspection string

const (
	noGrowth        inspection = "no growth since the warm-up"
	openedAfterLoss inspection = "saves that outlast a lost rank"
	statusAnswers   inspection = "statuses given during work"
	blamedByStatus  inspection = "statuses that blame the stopped rank"
	flightRecords   inspection = "flight records that are whole"
	blamedByReport  inspection = "flight reports that blame the killed rank"
	wholeTimelines  inspection = "timelines that are whole"
)

var inspections = []inspection{noGrowth, openedAfterLoss, statusAnswers, blamedByStatus, flightRecords, blamedByReport, wholeTimelines}

// coverage counts what has been checked. The zero value is empty, and it is safe for concurrent use.
type coverage struct {
	mu     sync.Mutex
	counts map[string]uint64
}

func countName(f feature, c column) string { return fmt.Sprintf("%s (%s)", f, c) }

// isPossible is false for the pairs that the product rules out. A kvstore's Save blocks, and so cannot be recorded, and it
// has no input that could fail.
func isPossible(f feature, c column) bool {
	return f != storeCheckpoints || c != replayed && c != failures
}

func (c *coverage) merge(counts map[string]uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[string]uint64{}
	}
	for name, n := range counts {
		c.counts[name] += n
	}
}

// countCheck counts a check of f in each column for which it is true.
func (c *coverage) countCheck(f feature, in map[column]bool) {
	counts := map[string]uint64{}
	for column, applies := range in {
		if applies {
			counts[countName(f, column)] = 1
		}
	}
	c.merge(counts)
}

func (c *coverage) countFault(f fault) { c.merge(map[string]uint64{string(f): 1}) }

func (c *coverage) countInspection(i inspection) { c.merge(map[string]uint64{string(i): 1}) }

// take returns the counts, and begins again from zero.
func (c *coverage) take() map[string]uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := c.counts
	c.counts = nil
	return counts
}

func (c *coverage) snapshot() map[string]uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.counts)
}

func (c *coverage) print(out io.Writer) {
	counts := c.snapshot()
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nchecks of")
	for _, column := range columns {
		fmt.Fprint(table, "\t", column)
	}
	for _, f := range features {
		fmt.Fprint(table, "\n", f)
		for _, column := range columns {
			if isPossible(f, column) {
				fmt.Fprint(table, "\t", counts[countName(f, column)])
			} else {
				fmt.Fprint(table, "\t-")
			}
		}
	}
	fmt.Fprint(table, "\n\nfault\ttimes\n")
	for _, f := range faults {
		fmt.Fprintf(table, "%s\t%d\n", f, counts[string(f)])
	}
	fmt.Fprint(table, "\ninspection\ttimes\n")
	for _, i := range inspections {
		fmt.Fprintf(table, "%s\t%d\n", i, counts[string(i)])
	}
	_ = table.Flush() // A terminal has no one to report to.
}

// checkComplete names the counts that are zero.
func (c *coverage) checkComplete() error {
	var names []string
	for _, f := range features {
		for _, column := range columns {
			if isPossible(f, column) {
				names = append(names, countName(f, column))
			}
		}
	}
	for _, f := range faults {
		names = append(names, string(f))
	}
	for _, i := range inspections {
		names = append(names, string(i))
	}
	counts := c.snapshot()
	if missing := slices.DeleteFunc(names, func(name string) bool { return counts[name] > 0 }); len(missing) > 0 {
		return fmt.Errorf("never covered: %s", strings.Join(missing, "; "))
	}
	return nil
}
