package kvstore_test

import (
	"maps"
	"math"
	"slices"

	"pgregory.net/rapid"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/kvstore"
)

// program is a chain of jobs. Each starts from what the one before it has saved.
type program struct {
	Updater updaterKind
	Jobs    []jobPlan
}

type updaterKind string

const (
	noUpdater    updaterKind = "none"
	funcUpdater  updaterKind = "function"
	rowUpdater   updaterKind = "rows"
	plainSGD     updaterKind = "SGD"
	momentumSGD  updaterKind = "momentum"
	lazyMomentum updaterKind = "lazy momentum"
)

// Pushes are small integers and these are powers of two, so no result depends on the order of a sum or on fused arithmetic.
const (
	sgdRate     = 0.25
	sgdMomentum = 0.5
	// poisonValue in a sum makes funcUpdater and rowUpdater fail.
	poisonValue = 1 << 20
)

type jobPlan struct {
	Local            bool
	Workers, Servers int
	Mode             kvstore.Mode
	MaxStaleness     int
	Bits             int // of the compression, or 0
	Threshold        float32
	Engine           engine.Config
	// KeyOrders has, for each worker, the order in which it takes the keys between two steps that block. With nil, all
	// workers keep the order of the steps.
	KeyOrders [][]string
	Steps     []plannedStep
}

type stepKind string

const (
	// These steps have a key, and do not block.
	initStep  stepKind = "Init"
	tableStep stepKind = "InitTable"
	pushStep  stepKind = "push"
	pullStep  stepKind = "pull"

	// These wait for the worker's calls so far. meetStep then waits for the other workers, without the store's help.
	waitStep stepKind = "wait"
	meetStep stepKind = "meet"

	barrierStep  stepKind = "Barrier"
	snapshotStep stepKind = "Snapshot"
	restoreStep  stepKind = "Restore"
	saveStep     stepKind = "Save"
	loadStep     stepKind = "LoadLatest"
	closeStep    stepKind = "Close"
)

// plannedStep is one call on each of some workers.
type plannedStep struct {
	Kind  stepKind
	Key   string
	Shape []int // the key's, from this step on
	Calls []plannedCall
}

type callKind string

const (
	callPush       callKind = "Push"
	callPushRows   callKind = "PushRows"
	callPushPull   callKind = "PushPull"
	callInPlace    callKind = "PushPull in place"
	callPull       callKind = "Pull"
	callPullRows   callKind = "PullRows"
	callLookUpRows callKind = "LookUpRows"
)

// faultKind is also a text that the errors which it causes must have.
type faultKind string

const (
	failedInput   faultKind = "boom"
	endedContext  faultKind = "context canceled"
	wrongShape    faultKind = "mismatch"
	rowOutOfRange faultKind = "none numbered"
	notFinite     faultKind = "not finite"
	poisoned      faultKind = "poisoned"
	closedWorker  faultKind = "rank lost"
)

type plannedCall struct {
	Worker   int
	Kind     callKind // only in a pushStep or a pullStep
	Seed     uint32   // of its data
	Tensors  int      // the values of a Push, or the outs of a Pull
	Rows     []int
	Fault    faultKind
	Priority int
	Keep     bool // WithKeepOnFailure
	Scoped   bool // The outcome of its ops is checked too, and not only what it pulls.
	Reuses   bool // It pulls into the tensor of the worker's earlier pulls.
	Races    bool // Other workers' pushes may come before it or after, so the value that it pulls is not known.
}

// data returns the elements of the call's i-th tensor.
func (c plannedCall) data(i, elements int) []float32 {
	data, state := make([]float32, elements), c.Seed+uint32(i)<<20
	for j := range data {
		state = state*1664525 + 1013904223
		data[j] = float32(int(state>>29) - 3)
	}
	switch {
	case elements > 0 && c.Fault == notFinite:
		data[int(state>>8)%elements] = float32(math.NaN())
	case elements > 0 && c.Fault == poisoned:
		data[int(state>>8)%elements] = poisonValue
	}
	return data
}

// tableElement is what FillTable gives to an element of a table.
func tableElement(index int) float32 { return float32(index%11 - 5) }

func elementsOf(shape []int) int {
	n := 1
	for _, d := range shape {
		n *= d
	}
	return n
}

var (
	// The store changes its ways above 4 KiB and above 64 KiB, and splits a key of a million elements.
	unsplitShapes = [][]int{{5, 3}, {40, 30}, nil, {7}, {0}, {130, 2, 65}, {3, 0}, {1, 1}, {0, 2}}
	splitShapes   = [][]int{{3, 333_335}, {100_003, 10}, {1, 1_000_000}, {5, 3}, {1_000_001}}
)

// programs draws those that have some keys, each of any of some shapes.
func programs(keys []string, shapes [][]int, maxSteps int) *rapid.Generator[program] {
	return rapid.Custom(func(t *rapid.T) program {
		d := &drawer{t: t, keys: keys, shapes: shapes, shapeOf: map[string][]int{}, mayHaveFailed: map[string]bool{}}
		d.updater = anyOf(t, noUpdater, funcUpdater, rowUpdater, plainSGD, momentumSGD, lazyMomentum)
		p := program{Updater: d.updater}
		var resume stepKind
		for left := anyOf(t, 1, 2, 2, 3); left > 0; left-- {
			d.startJob(resume)
			for range anyOf(t, maxSteps/4, maxSteps/2, maxSteps) {
				d.addAnyStep(left == 1)
			}
			resume = d.endJob(left == 1)
			p.Jobs = append(p.Jobs, d.job)
		}
		return p
	})
}

// anyOf gives all choices nearly the same chance, where rapid.SampledFrom favours the first.
func anyOf[T any](t *rapid.T, choices ...T) T { return choices[below(t, len(choices))] }

func oneIn(t *rapid.T, n int) bool { return below(t, n) == n-1 }

func below(t *rapid.T, n int) (x int) {
	for span := 1; span < 8*n; span *= 2 {
		if rapid.Bool().Draw(t, "bit") {
			x += span
		}
	}
	return x % n
}

// drawer has what drawing a step needs to know of the steps before it.
type drawer struct {
	t             *rapid.T
	keys          []string
	shapes        [][]int
	updater       updaterKind
	shapeOf       map[string][]int
	mayHaveFailed map[string]bool

	job  jobPlan
	open []int // the workers that have not closed
	// The workers of an Async job either take turns, or race with an updater for which the order makes no difference.
	takesTurns, races bool
}

func (d *drawer) startJob(resume stepKind) {
	t := d.t
	j := jobPlan{Local: oneIn(t, 8), Workers: 1, Mode: anyOf(t, kvstore.Sync, kvstore.Async, kvstore.AllReduce)}
	if !j.Local {
		j.Workers = anyOf(t, 1, 2, 2, 3, 3, 4)
	}
	if !j.Local && j.Mode != kvstore.AllReduce {
		j.Servers = anyOf(t, 0, 0, 1, 2)
	}
	if j.Mode == kvstore.Async {
		j.MaxStaleness = anyOf(t, 0, 0, 1, 2)
	}
	if j.Mode != kvstore.AllReduce {
		j.Bits, j.Threshold = anyOf(t, 0, 1, 2), anyOf[float32](t, 0.5, 2)
	}
	j.Engine = engine.Config{Workers: anyOf(t, 1, 2, 4), MaxPending: anyOf(t, 0, 0, 0, 1, 3)}
	if oneIn(t, 4) {
		j.Engine.Schedule, j.Engine.Seed = engine.Shuffle, uint64(below(t, 100))
	}
	if j.Engine.MaxPending == 0 && oneIn(t, 2) { // Calls in different orders must fit in MaxPending together.
		for range j.Workers {
			j.KeyOrders = append(j.KeyOrders, rapid.Permutation(d.keys).Draw(t, "keys"))
		}
	}

	d.job, d.open = j, nil
	for worker := range j.Workers {
		d.open = append(d.open, worker)
	}
	isAsync := j.Mode == kvstore.Async && j.Workers > 1
	d.races = isAsync && slices.Contains([]updaterKind{funcUpdater, rowUpdater, plainSGD}, d.updater) && !oneIn(t, 4)
	d.takesTurns = isAsync && !d.races
	if resume != "" {
		d.addForAll(resume)
		return
	}
	for _, key := range d.keys {
		d.addInit(key, false)
	}
}

// endJob returns the step with which the next job starts.
func (d *drawer) endJob(isLast bool) stepKind {
	if isLast {
		for _, key := range d.keys {
			d.addPull(key)
		}
		d.addForAll(snapshotStep)
		return ""
	}
	for _, key := range slices.Sorted(maps.Keys(d.mayHaveFailed)) {
		d.addInit(key, false)
	}
	if oneIn(d.t, 2) {
		d.addForAll(snapshotStep)
		return restoreStep
	}
	d.addForAll(saveStep)
	return loadStep
}

func (d *drawer) addAnyStep(mayClose bool) {
	switch key, n := anyOf(d.t, d.keys...), below(d.t, 32); {
	case n < 3, n < 12 && d.mayHaveFailed[key]:
		d.addInit(key, oneIn(d.t, 4))
	case n < 19:
		d.addPush(key)
	case n < 28:
		d.addPull(key)
	case n == 31 && mayClose && len(d.open) > 1:
		d.addClose(anyOf(d.t, d.open...))
	default:
		d.addForAll(anyOf(d.t, waitStep, barrierStep, snapshotStep))
	}
}

func (d *drawer) addClose(worker int) {
	if d.races { // Otherwise the others could not tell when its pushes have arrived.
		d.addForAll(meetStep)
	}
	d.job.Steps = append(d.job.Steps, plannedStep{Kind: closeStep, Calls: []plannedCall{{Worker: worker}}})
	d.open = slices.DeleteFunc(d.open, func(w int) bool { return w == worker })
}

func (d *drawer) addForAll(kind stepKind) {
	s := plannedStep{Kind: kind}
	for _, worker := range d.open {
		s.Calls = append(s.Calls, plannedCall{Worker: worker})
	}
	d.job.Steps = append(d.job.Steps, s)
}

// newStep draws a call of one of some kinds for each open worker.
func (d *drawer) newStep(kind stepKind, key string, kinds ...callKind) plannedStep {
	t, s := d.t, plannedStep{Kind: kind, Key: key, Shape: d.shapeOf[key]}
	for _, worker := range d.open {
		c := plannedCall{
			Worker: worker, Kind: anyOf(t, kinds...), Seed: uint32(below(t, 1<<10)), Tensors: 1,
			Priority: anyOf(t, 0, 0, 1, -1), Keep: oneIn(t, 3), Scoped: oneIn(t, 2), Reuses: oneIn(t, 2),
		}
		switch c.Kind {
		case callPush, callPull:
			c.Tensors = anyOf(t, 1, 1, 2, 3)
		case callPushRows, callPullRows, callLookUpRows:
			c.Rows = d.drawRows(s.Shape[0])
		}
		s.Calls = append(s.Calls, c)
	}
	return s
}

// drawRows favours the rows at which the shares of a split key meet.
func (d *drawer) drawRows(height int) []int {
	rows := []int{}
	for count := anyOf(d.t, 0, 1, 2, 5); height > 0 && len(rows) < count; {
		rows = append(rows, anyOf(d.t, below(d.t, height), below(d.t, height), height/2, height/3, height-1))
	}
	return rows
}

// spoil gives one call of a step any of some faults, or a row out of range.
func (d *drawer) spoil(s plannedStep, faults ...faultKind) faultKind {
	c := &s.Calls[below(d.t, len(s.Calls))]
	if c.Rows != nil {
		faults = append(faults, rowOutOfRange)
	}
	c.Fault = anyOf(d.t, faults...)
	switch {
	case c.Fault == rowOutOfRange:
		c.Rows = append(c.Rows, anyOf(d.t, -1, s.Shape[0]))
	case c.Fault == notFinite && c.Rows != nil: // Rows are not compressed, so the NaN would be stored.
		c.Fault = ""
	}
	return c.Fault
}

func (d *drawer) addInit(key string, withFault bool) {
	if _, known := d.shapeOf[key]; !known || oneIn(d.t, 2) {
		d.shapeOf[key] = anyOf(d.t, d.shapes...)
	}
	s := d.newStep(initStep, key, "")
	if len(s.Shape) > 0 && oneIn(d.t, 3) {
		s.Kind = tableStep
	}
	delete(d.mayHaveFailed, key)
	if withFault {
		faults := []faultKind{endedContext, failedInput}
		if len(d.open) > 1 {
			faults = append(faults, wrongShape)
		}
		d.spoil(s, faults...)
		d.mayHaveFailed[key] = true
	}
	d.job.Steps = append(d.job.Steps, s)
}

func (d *drawer) addPush(key string) {
	kinds := []callKind{callPush, callPushPull, callInPlace}
	if len(d.shapeOf[key]) > 0 {
		kinds = anyOf(d.t, kinds, append(kinds, callPushRows, callPushRows), []callKind{callPushRows})
	}
	s := d.newStep(pushStep, key, kinds...)
	faults := []faultKind{failedInput, endedContext, wrongShape}
	if d.job.Bits > 0 {
		faults = append(faults, notFinite)
	}
	if (d.updater == funcUpdater || d.updater == rowUpdater) && !d.races {
		faults = append(faults, poisoned, poisoned)
	}
	if oneIn(d.t, 4) && d.spoil(s, faults...) == poisoned {
		d.mayHaveFailed[key] = true
	}
	d.add(s, d.takesTurns)
}

func (d *drawer) addPull(key string) {
	kinds := []callKind{callPull}
	if len(d.shapeOf[key]) > 0 {
		kinds = append(kinds, callPullRows, callLookUpRows)
	}
	s := d.newStep(pullStep, key, kinds...)
	if oneIn(d.t, 8) {
		d.spoil(s, endedContext, wrongShape)
	}
	d.add(s, d.takesTurns || d.races && oneIn(d.t, 2))
}

// add appends a step, or has the workers make its calls in turn, each while no other call is under way.
func (d *drawer) add(s plannedStep, inTurn bool) {
	if !inTurn {
		for i := range s.Calls {
			s.Calls[i].Races = d.races
		}
		d.job.Steps = append(d.job.Steps, s)
		return
	}
	d.addForAll(meetStep)
	for _, c := range rapid.Permutation(s.Calls).Draw(d.t, "turns") {
		s.Calls = []plannedCall{c}
		d.job.Steps = append(d.job.Steps, s)
		d.addForAll(meetStep)
	}
}
