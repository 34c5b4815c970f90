package kvstore_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"pgregory.net/rapid"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/internal/testsupport/testsize"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

var (
	firstSeed  = flag.Int("programs.seed", 0, "the seed of the first random program")
	seedFactor = flag.Int("programs.times", 1, "run so many times as many random programs")
)

func TestRandomProgramsMatchAnOracle(t *testing.T) {
	checkPrograms(t, testsize.Choose(45, 90), hostOnly, programs([]string{"a", "b", "c"}, unsplitShapes, 32))
}

func TestRandomProgramsWithASplitKeyMatchAnOracle(t *testing.T) {
	checkPrograms(t, testsize.Choose(2, 4), hostOnly, programs([]string{"a"}, splitShapes, 8))
}

func TestRandomProgramsOnDevicesMatchAnOracle(t *testing.T) {
	checkPrograms(t, testsize.Choose(20, 90), onDevices, programs([]string{"a", "b", "c"}, unsplitShapes, 32))
}

func TestRandomProgramsOnDevicesWithASplitKeyMatchAnOracle(t *testing.T) {
	checkPrograms(t, testsize.Choose(1, 4), onDevices, programs([]string{"a"}, splitShapes, 8))
}

// With onDevices, each worker has two devices, and each of its tensors is on one of those or on the host.
const hostOnly, onDevices = false, true

// checkPrograms names each subtest for its seed, and logs the program of one that fails.
func checkPrograms(t *testing.T, count int, withDevices bool, programs *rapid.Generator[program]) {
	for n := range count * *seedFactor {
		t.Run(fmt.Sprint(*firstSeed+n), func(t *testing.T) {
			p := programs.Example(*firstSeed + n)
			o := oracle{updater: p.Updater, keys: map[string]oracleKey{}}
			run := &programRun{updater: p.Updater, withDevices: withDevices, dir: ranktest.MemoryDir(t)}
			for i, j := range p.Jobs {
				run.job, run.iteration, run.wants = j, i, o.predict(j)
				if !t.Run(fmt.Sprint("job", i), run.runJob) {
					t.Log(p.describe(i))
					return
				}
			}
		})
	}
}

func (p program) describe(lastJob int) string {
	text := fmt.Sprintln("updater:", p.Updater)
	for _, j := range p.Jobs[:lastJob+1] {
		steps := j.Steps
		j.Steps = nil
		text += fmt.Sprintf("%+v\n", j)
		for n, s := range steps {
			text += fmt.Sprintln(n, s)
		}
	}
	return text
}

// programRun is what the ranks of a program share.
type programRun struct {
	updater     updaterKind
	withDevices bool
	dir         string
	snapshot    map[string]*tensor.Tensor // the latest

	job       jobPlan
	iteration int // the job's index
	wants     [][]expectation
	meetings  []sync.WaitGroup // by step
}

func (r *programRun) runJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The clock is simulated, so this ends only a job that hangs. Its waits then name the ops that hold them up.
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		r.meetings = make([]sync.WaitGroup, len(r.job.Steps))
		for n, s := range r.job.Steps {
			r.meetings[n].Add(len(s.Calls))
		}
		restored := r.snapshot
		rank := func(ctx context.Context, g *collective.Group) error { return r.runRank(ctx, t, g, restored) }
		if r.job.Local {
			require.NoError(t, rank(ctx, nil))
		} else {
			require.NoError(t, collective.RunLocal(ctx, r.job.Workers+r.job.Servers, rank))
		}
		require.NoError(t, ctx.Err(), "the job hung")
	})
}

func (r *programRun) runRank(ctx context.Context, t *testing.T, g *collective.Group, restored map[string]*tensor.Tensor) error {
	engineConfig := r.job.Engine
	engineConfig.Logger = zap.NewNop()
	e, err := engine.New(engineConfig)
	if err != nil {
		return err
	}
	defer e.Close(ctx)
	cfg := kvstore.Config{
		Group: g, Mode: r.job.Mode, Servers: r.job.Servers, MaxStaleness: r.job.MaxStaleness,
		FillTable: fillTable, Dir: r.dir,
	}
	cfg.Compression = []kvstore.Compression{{}, kvstore.OneBit(r.job.Threshold), kvstore.TwoBit(r.job.Threshold)}[r.job.Bits]
	if cfg.Updater, err = r.updater.make(); err != nil {
		return err
	}
	s, err := kvstore.New(ctx, e, cfg)
	if err != nil {
		return err
	}
	if s.IsWorker() {
		w := &workerRun{programRun: r, t: t, e: e, store: s, restored: restored, reused: map[string]*tensor.Tensor{}}
		if g != nil {
			w.rank = g.Rank()
		}
		if r.withDevices {
			w.devices = []*mockdevice.Device{mockdevice.Open(t), mockdevice.Open(t)}
			w.random = rand.New(rand.NewPCG(uint64(len(r.job.Steps)), uint64(w.rank)))
		}
		w.runSteps(ctx)
	}
	return s.Close(ctx)
}

func fillTable(_ context.Context, _ string, firstRow int, rows *tensor.Tensor) error {
	data, first := tensor.Data[float32](rows), firstRow*elementsOf(rows.Shape()[1:])
	for i := range data {
		data[i] += tableElement(first + i) // It adds, to show that the rows hold zeros.
	}
	return nil
}

func (u updaterKind) make() (kvstore.Updater, error) {
	switch u {
	case noUpdater:
		return nil, nil
	case funcUpdater:
		return kvstore.UpdaterFunc(doublingRows{}.Update), nil
	case rowUpdater:
		return doublingRows{}, nil
	case plainSGD:
		return optim.NewSGD(optim.Config{LearningRate: sgdRate})
	}
	return optim.NewSGD(optim.Config{LearningRate: sgdRate, Momentum: sgdMomentum, Lazy: u == lazyMomentum})
}

// doublingRows adds twice the sum. It then scribbles on the sum, as an updater may.
type doublingRows struct{}

func (doublingRows) TakesRows(string) bool { return true }

func (u doublingRows) Update(ctx context.Context, key string, sum, stored *tensor.Tensor) error {
	return u.UpdateRows(ctx, key, []int{0}, sum, stored) // All of the value counts as one row.
}

func (doublingRows) UpdateRows(_ context.Context, _ string, rows []int, sum, stored *tensor.Tensor) error {
	from, to, width := tensor.Data[float32](sum), tensor.Data[float32](stored), sum.Len()/max(len(rows), 1)
	for i, row := range rows {
		if i > 0 && row <= rows[i-1] {
			return fmt.Errorf("the rows %v do not ascend", rows)
		}
		for j, g := range from[i*width:][:width] {
			if g > poisonValue/2 {
				return errors.New(string(poisoned))
			}
			to[row*width+j] += 2 * g
			from[i*width+j] = scribble
		}
	}
	return nil
}

// scribble fills the memory whose contents must not matter.
const scribble = -77

// workerRun makes one worker's calls.
type workerRun struct {
	*programRun
	t        *testing.T
	e        *engine.Engine
	store    *kvstore.Store
	rank     int
	restored map[string]*tensor.Tensor
	reused   map[string]*tensor.Tensor // by key and shape
	checks   []func()                  // of the calls since the last wait
	devices  []*mockdevice.Device
	random   *rand.Rand // chooses among them and the host
}

// place returns a host tensor, or a copy of it on one of the worker's devices.
func (w *workerRun) place(x *tensor.Tensor) *tensor.Tensor {
	if !w.withDevices || w.random.IntN(3) == 0 {
		return x
	}
	return w.devices[w.random.IntN(len(w.devices))].Upload(x)
}

func (w *workerRun) runSteps(ctx context.Context) {
	for _, n := range w.stepOrder() {
		s := w.job.Steps[n]
		i := slices.IndexFunc(s.Calls, func(c plannedCall) bool { return c.Worker == w.rank })
		if i < 0 {
			continue
		}
		where := fmt.Sprintf("step %d on worker %d", n, w.rank)
		if s.Key != "" {
			w.call(ctx, s, s.Calls[i], w.wants[n][i], where)
		} else {
			w.block(ctx, n, w.wants[n][i], where)
		}
	}
	w.wait(ctx)
}

// stepOrder sorts each run of steps that do not block into the worker's own order of keys.
func (w *workerRun) stepOrder() (order []int) {
	runStart := 0
	for n, s := range w.job.Steps {
		order = append(order, n)
		if s.Key != "" {
			continue
		}
		if w.job.KeyOrders != nil {
			place := func(step int) int { return slices.Index(w.job.KeyOrders[w.rank], w.job.Steps[step].Key) }
			slices.SortStableFunc(order[runStart:n], func(a, b int) int { return place(a) - place(b) })
		}
		runStart = n + 1
	}
	return order
}

func (w *workerRun) wait(ctx context.Context) {
	_ = w.e.WaitAll(ctx) // The checks know which calls must have failed.
	for _, check := range w.checks {
		check()
	}
	w.checks = nil
}

func (w *workerRun) block(ctx context.Context, step int, want expectation, where string) {
	var err error
	switch w.job.Steps[step].Kind {
	case waitStep:
		w.wait(ctx)
	case meetStep:
		w.wait(ctx)
		w.meetings[step].Done()
		w.meetings[step].Wait()
	case barrierStep:
		err = w.store.Barrier(ctx)
	case snapshotStep:
		var snapshot map[string]*tensor.Tensor
		if snapshot, err = w.store.Snapshot(ctx); err == nil && w.rank == 0 {
			w.snapshot = snapshot
			w.checkSnapshot(want.snapshot, where)
		}
	case restoreStep:
		placed := map[string]*tensor.Tensor{}
		for _, name := range slices.Sorted(maps.Keys(w.restored)) {
			placed[name] = w.place(w.restored[name])
		}
		err = w.store.Restore(ctx, placed)
	case saveStep:
		_, err = w.store.Save(ctx, kvstore.CheckpointInfo{Iteration: w.iteration}, 1)
	case loadStep:
		var loaded kvstore.CheckpointInfo
		loaded, _, err = w.store.LoadLatest(ctx)
		assert.Equal(w.t, w.iteration-1, loaded.Iteration, where)
	case closeStep:
		err = w.store.Close(ctx)
	}
	w.checkError(want, err, where)
}

// call makes a call that does not block, and leaves its checks for the next wait.
func (w *workerRun) call(ctx context.Context, s plannedStep, c plannedCall, want expectation, where string) {
	store, callCtx := w.store.WithPriority(c.Priority), ctx
	if c.Keep {
		store = store.WithKeepOnFailure()
	}
	if c.Scoped {
		var scope *engine.Scope
		callCtx, scope = w.e.Scope(ctx)
		w.checks = append(w.checks, func() { w.checkError(want, scope.Wait(ctx), where+": its ops") })
	}
	if c.Fault == endedContext {
		var cancel context.CancelFunc
		callCtx, cancel = context.WithCancel(callCtx)
		cancel()
	}

	shape := c.tensorShape(s.Shape)
	ins, outs := w.inputs(ctx, s, c, shape), w.outputs(s, c, shape)
	if c.Kind == callInPlace {
		outs = ins
	}
	var before []*observation
	if c.Keep {
		before = w.observe(ctx, outs)
	}
	switch {
	case s.Kind == initStep:
		store.Init(callCtx, s.Key, ins[0])
	case s.Kind == tableStep:
		store.InitTable(callCtx, s.Key, tensor.F32, shape...)
	case c.Kind == callPush:
		store.Push(callCtx, s.Key, ins...)
	case c.Kind == callPushRows:
		store.PushRows(callCtx, s.Key, ins[0], w.place(c.indices()))
	case c.Kind == callPushPull, c.Kind == callInPlace:
		store.PushPull(callCtx, s.Key, outs[0], ins[0])
	case c.Kind == callPull:
		store.Pull(callCtx, s.Key, outs...)
	case c.Kind == callPullRows:
		store.PullRows(callCtx, s.Key, outs[0], w.place(c.indices()))
	case c.Kind == callLookUpRows:
		store.LookUpRows(callCtx, s.Key, outs[0], w.place(c.indices()))
	}
	after := w.observe(ctx, outs)
	for _, in := range ins { // This shows if the store has kept a caller's memory.
		w.e.Push(ctx, ops.Op{Name: "scribble", Run: func(ctx context.Context) error {
			return device.CopyBuffer(ctx, in.Buffer(), filled(scribble, in.Len()).Buffer())
		}}, vars.Overwrite(in))
	}

	w.checks = append(w.checks, func() {
		for i, got := range after {
			switch {
			case c.Keep && len(want.causes) > 0 && (got.err == nil || !want.mayBeTorn):
				assert.Equal(w.t, before[i].err, got.err, "%s: the error of a tensor that is kept", where)
				if got.err == nil {
					w.checkValues(before[i].data, got.data, where+": a tensor that is kept")
				}
			case w.checkError(want, got.err, where) && !c.Races:
				w.checkValues(want.pulled, got.data, where)
			}
		}
	})
}

func (c plannedCall) tensorShape(keyShape []int) []int {
	shape := slices.Clone(keyShape)
	if c.Kind == callPushRows || c.Kind == callLookUpRows {
		shape[0] = len(c.Rows)
	}
	if c.Fault == wrongShape {
		shape = append(shape, 1)
	}
	return shape
}

func (c plannedCall) indices() *tensor.Tensor {
	narrow, wide := tensor.New[int32](len(c.Rows)), tensor.New[int64](len(c.Rows))
	for i, row := range c.Rows {
		tensor.Data[int32](narrow)[i], tensor.Data[int64](wide)[i] = int32(row), int64(row)
	}
	if c.Seed%2 == 0 {
		return narrow
	}
	return wide
}

// inputs returns tensors that ops have yet to fill.
func (w *workerRun) inputs(ctx context.Context, s plannedStep, c plannedCall, shape []int) (ins []*tensor.Tensor) {
	if s.Kind != initStep && s.Kind != pushStep {
		return nil
	}
	for i := range c.Tensors {
		in := w.place(tensor.New[float32](shape...))
		w.e.Push(ctx, ops.Op{Name: "fill", Run: func(ctx context.Context) error {
			assert.NoError(w.t, device.CopyBuffer(ctx, in.Buffer(), tensor.BufferOf(c.data(i, in.Len()))))
			if c.Fault == failedInput && i == c.Tensors-1 {
				return errBoom
			}
			return nil
		}}, vars.Overwrite(in))
		ins = append(ins, in)
	}
	if c.Seed%3 == 0 { // The store has a short way for a call whose inputs are ready.
		_ = w.e.Wait(ctx, ins[0])
	}
	return ins
}

func (w *workerRun) outputs(s plannedStep, c plannedCall, shape []int) (outs []*tensor.Tensor) {
	if s.Kind != pullStep && c.Kind != callPushPull {
		return nil
	}
	for range c.Tensors {
		outs = append(outs, w.place(filled(scribble, shape...)))
	}
	if name := fmt.Sprint(s.Key, shape); c.Reuses {
		outs[0] = cmp.Or(w.reused[name], outs[0])
		w.reused[name] = outs[0]
	}
	return outs
}

// observation is what a tensor holds at some point in the order of ops.
type observation struct {
	data []float32
	err  error
}

func (w *workerRun) observe(ctx context.Context, tensors []*tensor.Tensor) (all []*observation) {
	for _, x := range tensors {
		seen := new(observation)
		w.e.Push(ctx, ops.Op{Name: "observe", Always: true, Run: func(ctx context.Context) error {
			seen.data, seen.err = tensor.Data[float32](mockdevice.Download(w.t, x)), ops.InputErr(ctx)
			return nil
		}}, vars.Read(x))
		all = append(all, seen)
	}
	return all
}

// checkError tells whether the call has succeeded, and rightly so.
func (w *workerRun) checkError(want expectation, err error, where string) bool {
	if len(want.causes) == 0 {
		return assert.NoError(w.t, err, where)
	}
	isNamed := func(cause faultKind) bool { return err != nil && strings.Contains(err.Error(), string(cause)) }
	if !slices.ContainsFunc(want.causes, isNamed) {
		w.t.Errorf("%s: the error is %v, want one of %q", where, err, want.causes)
	}
	return false
}

// checkValues reports only the first difference, since a key may have a million elements.
func (w *workerRun) checkValues(want, got []float32, where string) {
	if !assert.Equal(w.t, len(want), len(got), "%s: the number of elements", where) {
		return
	}
	for i, x := range want {
		if x != got[i] && math.Float32bits(x) != math.Float32bits(got[i]) {
			w.t.Errorf("%s: element %d is %v, want %v", where, i, got[i], x)
			return
		}
	}
}

func (w *workerRun) checkSnapshot(want map[string]oracleKey, where string) {
	unchecked := maps.Clone(w.snapshot)
	check := func(name string, want []float32) {
		got := make([]float32, len(want)) // State that is all zeros may be left out.
		if x := unchecked[name]; x != nil {
			got = tensor.Data[float32](x)
		}
		w.checkValues(want, got, where+": "+name)
		delete(unchecked, name)
	}
	for name, k := range want {
		if assert.Contains(w.t, unchecked, name, where) {
			assert.Equal(w.t, fmt.Sprint(k.shape), fmt.Sprint(unchecked[name].Shape()), where)
		}
		check(name, k.value)
		check(kvstore.StateName(name, 1), k.momentum)
		check("__kvstore__/residual/"+name, slices.Concat(k.residuals...))
		if steps := unchecked[kvstore.StateName(name, 0)]; steps != nil {
			assert.EqualValues(w.t, k.updates, tensor.Data[int64](steps)[0], "%s: the steps of %s", where, name)
			delete(unchecked, kvstore.StateName(name, 0))
		}
	}
	assert.Empty(w.t, unchecked, where)
}
