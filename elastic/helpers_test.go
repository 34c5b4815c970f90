package elastic_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
	"github.com/varflow/varflow/vars"
)

func TestMain(m *testing.M) {
	if role := ranktest.Role(); role != "" {
		os.Exit(playRole(role))
	}
	goleak.VerifyTestMain(m)
}

var errBadBatch = errors.New("the batch is unreadable")

func init() { collective.RegisterError(errBadBatch) }

// model has a state in which a step that is lost, repeated or taken out of turn shows, and that does not depend on the
// number of ranks.
type model struct {
	engine        *engine.Engine
	digest, count *tensor.Tensor // of the steps that were applied
	batch         *tensor.Tensor

	// These may be nil. load is the body of a step's first op, and afterApply ends that of its last.
	load, afterApply func(ctx context.Context, v *elastic.View, step int) error
	// check, if set, is the body of an op that is an input of the commit itself. The commit reports its failure even if the
	// view then breaks. That of load would stay with the engine, since the all-reduce after it would fail of the break.
	check func(step int) error
}

func newModel(e *engine.Engine) *model {
	return &model{engine: e, digest: tensor.New[int64](), count: tensor.New[int64](), batch: tensor.New[int64]()}
}

func (m *model) state() map[string]*tensor.Tensor {
	return map[string]*tensor.Tensor{"digest": m.digest, "count": m.count}
}

func scalar(t *tensor.Tensor) *int64 { return &tensor.Data[int64](t)[0] }

const globalBatch = 7

// digestOf is what the state holds after a number of steps.
func digestOf(steps int, skipped ...int) (digest int64) {
	for step := range steps {
		if !slices.Contains(skipped, step) {
			digest = 31*digest + shareOf(step, 0, 1)
		}
	}
	return digest
}

func shareOf(step, rank, size int) (sum int64) {
	for i := rank * globalBatch / size; i < (rank+1)*globalBatch/size; i++ {
		sample := int64(step*globalBatch + i + 1)
		sum += sample * sample
	}
	return sum
}

func (m *model) pushStep(ctx context.Context, v *elastic.View, step int) vars.Ref {
	inputs := []vars.Ref{m.batch}
	if m.check != nil {
		checked := vars.New("checked")
		m.engine.Push(ctx, ops.Op{Name: "check", Run: func(context.Context) error { return m.check(step) }}, vars.Overwrite(checked))
		inputs = append(inputs, checked)
	}
	m.engine.Push(ctx, ops.Op{Name: "load", Run: func(ctx context.Context) error {
		*scalar(m.batch) = shareOf(step, v.Rank(), v.Size())
		if m.load != nil {
			return m.load(ctx, v, step)
		}
		return nil
	}}, vars.Overwrite(m.batch))
	v.Session().AllReduce(ctx, "batch", m.batch, m.batch, collective.Sum)
	return v.Commit(ctx, func(p ops.Pusher) {
		p.Push(ctx, ops.Op{Name: "learn", Run: func(ctx context.Context) error {
			*scalar(m.digest) = 31**scalar(m.digest) + *scalar(m.batch)
			*scalar(m.count)++
			if m.afterApply != nil {
				return m.afterApply(ctx, v, step)
			}
			return nil
		}}, vars.Read(m.batch), vars.Write(m.digest), vars.Write(m.count))
	}, inputs...)
}

// trainWhile takes steps, and tolerates skips, for as long as more says so. That must say the same on all ranks.
func (m *model) trainWhile(ctx context.Context, v *elastic.View, more func(v *elastic.View, step int) bool) error {
	for step := v.Step(); more(v, step); step++ {
		if err := m.engine.Wait(ctx, m.pushStep(ctx, v, step)); err != nil && !errors.Is(err, elastic.ErrSkipped) {
			return err
		}
	}
	return nil
}

func upTo(steps int) func(*elastic.View, int) bool {
	return func(_ *elastic.View, step int) bool { return step < steps }
}

// untilSize goes on until a view of this size has taken a few steps.
func untilSize(size int) func(*elastic.View, int) bool {
	return func(v *elastic.View, step int) bool { return v.Size() != size || step < v.Step()+3 }
}

// job is one whose ranks are goroutines.
type job struct {
	t          *testing.T
	rendezvous *testutil.Rendezvous
	cfg        elastic.Config
	engine     engine.Config
}

// newJob sets the variables of a launcher that starts this many ranks, so that the first view waits for them all.
func newJob(t *testing.T, launched, minRanks int) *job {
	t.Setenv("VARFLOW_RANK", "0")
	t.Setenv("VARFLOW_SIZE", strconv.Itoa(launched))
	return &job{t: t, rendezvous: testutil.NewRendezvous(t, testutil.RendezvousFaults{}), cfg: elastic.Config{MinRanks: minRanks}}
}

type rank struct {
	*model
	t       *testing.T
	cfg     elastic.Config
	process *testutil.RendezvousProcess
	logs    *observer.ObservedLogs
	ctx     context.Context
	leave   context.CancelCauseFunc
	result  chan error

	mu    sync.Mutex
	views []viewSeen
}

type viewSeen struct{ rank, size, step int }

// newRank returns one that has yet to be started. Its engine must close with no error.
func (j *job) newRank() *rank {
	core, logs := observer.New(zap.WarnLevel)
	cfg := j.engine
	cfg.Logger = zap.New(core)
	e, err := engine.New(cfg)
	require.NoError(j.t, err)
	r := &rank{model: newModel(e), t: j.t, cfg: j.cfg, logs: logs, result: make(chan error, 1)}
	r.cfg.State = r.state()
	if j.rendezvous != nil {
		r.process = j.rendezvous.NewProcess()
		r.cfg.Rendezvous = r.process.URL()
	}
	r.ctx, r.leave = context.WithCancelCause(context.Background())
	j.t.Cleanup(func() {
		r.leave(nil)
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		assert.NoError(j.t, e.Close(ctx))
	})
	return r
}

func (j *job) newRanks(n int) (ranks []*rank) {
	for range n {
		ranks = append(ranks, j.newRank())
	}
	return ranks
}

// patience only turns a hang into a failure.
const patience = time.Minute

func (r *rank) start(train func(ctx context.Context, v *elastic.View) error) *rank {
	go func() {
		r.result <- elastic.Run(r.ctx, r.engine, r.cfg, func(ctx context.Context, v *elastic.View) error {
			r.mu.Lock()
			r.views = append(r.views, viewSeen{v.Rank(), v.Size(), v.Step()})
			r.mu.Unlock()
			return train(ctx, v)
		})
	}()
	return r
}

func (r *rank) startSteps(more func(*elastic.View, int) bool) *rank {
	return r.start(func(ctx context.Context, v *elastic.View) error { return r.trainWhile(ctx, v, more) })
}

func (r *rank) wait() error {
	r.t.Helper()
	select {
	case err := <-r.result:
		return err
	case <-time.After(patience):
		require.FailNow(r.t, "Run has not returned", "%v", r.logs.All())
		return nil
	}
}

// finishes checks that Run succeeds with each step that was not skipped applied once, and returns the number of steps.
func (r *rank) finishes(skipped ...int) int {
	r.t.Helper()
	require.NoError(r.t, r.wait())
	steps := int(*scalar(r.count)) + len(skipped)
	assert.Equal(r.t, digestOf(steps, skipped...), *scalar(r.digest))
	return steps
}

func (r *rank) viewsSeen() []viewSeen {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.views)
}

// die is for the body of an op. It returns once the rank's view has ended.
func (r *rank) die(ctx context.Context) error {
	r.process.Kill()
	<-ctx.Done()
	return context.Cause(ctx)
}

// event happens once.
type event struct {
	once     sync.Once
	happened chan struct{}
}

func newEvent() *event { return &event{happened: make(chan struct{})} }

// fire tells whether this is the first call.
func (e *event) fire() (first bool) {
	e.once.Do(func() {
		first = true
		close(e.happened)
	})
	return first
}

func (e *event) await(t *testing.T) {
	t.Helper()
	select {
	case <-e.happened:
	case <-time.After(patience):
		require.FailNow(t, "an event has not happened")
	}
}
