package flightreport_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/varflow/varflow/cmd/internal/flightreport"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The tests' clocks are simulated, so they have the default stall warning of a minute.
const (
	afterWarning = 90 * time.Second
	stallTimeout = 5 * time.Minute
)

var errBadBatch = errors.New("bad batch")

// rank is all that one rank of a test has.
type rank struct {
	*collective.Group
	t   *testing.T
	ctx context.Context
	e   *engine.Engine
}

// job is a folder of records.
type job struct {
	t      *testing.T
	folder string
	// atWarning is the report when the first stall warnings had been given, if the job has lasted so long.
	atWarning string
}

func newJob(t *testing.T) *job {
	j := &job{t: t, folder: ranktest.MemoryDir(t)}
	t.Setenv(flight.Variable, j.folder)
	return j
}

// run runs body on n ranks, none of which leaves before all have returned.
func run(t *testing.T, n int, body func(r rank)) *job {
	j := newJob(t)
	j.run(n, engine.Config{StallWarning: -1}, body)
	return j
}

func (j *job) run(n int, cfg engine.Config, body func(r rank)) {
	cfg.Workers, cfg.Logger = 2, zap.NewNop()
	synctest.Test(j.t, func(t *testing.T) {
		reported := make(chan string, 1)
		look := time.AfterFunc(afterWarning, func() {
			var report strings.Builder
			_ = flightreport.Write(&report, []string{j.folder}) // With no records, there is no report.
			reported <- withoutVariables(report.String())
		})
		var bodies sync.WaitGroup
		bodies.Add(n)
		require.NoError(t, collective.RunLocal(t.Context(), n, func(ctx context.Context, g *collective.Group) error {
			e := must(engine.New(cfg))
			defer e.Close(ctx)
			defer bodies.Wait()
			defer bodies.Done()
			body(rank{g, t, ctx, e})
			return nil
		}))
		if !look.Stop() {
			j.atWarning = <-reported
		}
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (j *job) files() []string { return must(filepath.Glob(filepath.Join(j.folder, "*"))) }

// records returns those of a rank, oldest first.
func (j *job) records(rank int) (records []*flight.Record) {
	for _, path := range j.files() {
		if !strings.HasSuffix(path, ".json") { // It is another rank's, and is being written.
			continue
		}
		text, err := os.ReadFile(path)
		assert.NoError(j.t, err)
		if record := must(flight.Read(bytes.NewReader(text))); record.Rank == rank {
			records = append(records, record)
		}
	}
	slices.SortFunc(records, func(a, b *flight.Record) int { return a.Number - b.Number })
	return records
}

func (j *job) report() string {
	var report strings.Builder
	require.NoError(j.t, flightreport.Write(&report, []string{j.folder}))
	return withoutVariables(report.String())
}

var variables = regexp.MustCompile(` \(process \d+ on .*?\)|, for [\dhms.]+`)

func withoutVariables(report string) string { return variables.ReplaceAllString(report, "") }

// says checks that a report has some lines, or parts of them, in their order.
func says(t *testing.T, report string, parts ...string) {
	t.Helper()
	if testing.Verbose() {
		t.Log("\n" + report)
	}
	rest := report
	for _, part := range parts {
		var found bool
		_, rest, found = strings.Cut(rest, part)
		require.True(t, found, "the report lacks %q:\n%s", part, report)
	}
}

// session is a rank with a session.
type session struct {
	rank
	s *horovod.Session
}

func (r rank) session(g *collective.Group) session {
	return session{r, must(horovod.New(r.ctx, r.e, g, horovod.Config{StallTimeout: stallTimeout}))}
}

// runSessions is run with a session on each rank. A rank that has returned stays in it for longer than any stall lasts.
func runSessions(t *testing.T, n int, body func(r session)) *job {
	return run(t, n, func(r rank) {
		s := r.session(r.Group)
		body(s)
		s.closeLater()
	})
}

func (r session) closeLater() {
	time.Sleep(2 * stallTimeout)
	assert.NoError(r.t, r.s.Close(r.ctx))
}

// sum makes an all-reduce of some length, and waits for it.
func (r session) sum(name string, step, length int) error {
	x := tensor.New[float32](length)
	r.s.AllReduce(horovod.WithStep(r.ctx, step), name, x, x, collective.Sum)
	return r.e.Wait(r.ctx, x)
}

// train sums "a" and "b" in each step, unless skips says so, until one fails.
func (r session) train(steps int, skips func(name string, step int) bool) {
	for step := range steps {
		for _, name := range []string{"a", "b"} {
			if !skips(name, step) && r.sum(name, step, 4) != nil {
				return
			}
		}
	}
}

func (r rank) write(x vars.Ref, body func() error) {
	r.e.Push(r.ctx, ops.Op{Name: "load", Run: func(context.Context) error { return body() }}, vars.Overwrite(x))
}

func (r rank) plainSum(g *collective.Group, length int) error {
	buf := tensor.NewBuffer(tensor.F32, length)
	return g.AllReduce(r.ctx, buf, buf, collective.Sum)
}

// store returns one that has the key "w". The caller closes it.
func (r rank) store(cfg kvstore.Config) *kvstore.Store {
	cfg.Group, cfg.StallTimeout = r.Group, stallTimeout
	s := must(kvstore.New(r.ctx, r.e, cfg))
	if s.IsWorker() {
		s.Init(r.ctx, "w", tensor.New[float32](4))
		assert.NoError(r.t, r.e.WaitAll(r.ctx))
	}
	return s
}

func (r rank) round(s *kvstore.Store, step int) error {
	x := tensor.New[float32](4)
	ctx := horovod.WithStep(r.ctx, step)
	s.Push(ctx, "w", x)
	s.Pull(ctx, "w", x)
	return r.e.Wait(r.ctx, x)
}
