package testutil

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap/zaptest"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
)

// closeTimeout is how long the ops that a test leaves pending may take.
const closeTimeout = 30 * time.Second

// Engine returns an engine in checked mode that logs to the test, and closes with it. The test then fails if an op has
// failed and no wait has returned that, if an op does not end, or if a goroutine that started meanwhile is left.
func Engine(t testing.TB, cfg engine.Config) *engine.Engine {
	t.Helper()
	running := goleak.IgnoreCurrent()
	e, err := newEngine(t, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cmp.Or(closeEngine(e), goleak.Find(running)); err != nil {
			t.Errorf("closing the engine: %v", err)
		}
	})
	return e
}

func newEngine(t testing.TB, cfg engine.Config) (*engine.Engine, error) {
	if cfg.Checked = true; cfg.Logger == nil {
		cfg.Logger = zaptest.NewLogger(t)
	}
	return engine.New(cfg)
}

func closeEngine(e *engine.Engine) error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return e.Close(ctx)
}

// Rank is one rank of a [Cluster].
type Rank struct {
	Engine  *engine.Engine
	Group   *collective.Group
	Session *horovod.Session
}

// Cluster runs rank on n goroutines, each with an engine and a session of its own, and waits for them. The test fails if
// a rank returns an error, and for the same reasons as with [Engine].
func Cluster(t testing.TB, n int, rank func(ctx context.Context, r Rank) error) {
	t.Helper()
	running := goleak.IgnoreCurrent()
	err := collective.RunLocal(t.Context(), n, func(ctx context.Context, g *collective.Group) (err error) {
		e, err := newEngine(t, engine.Config{})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, closeEngine(e)) }()
		s, err := horovod.New(ctx, e, g, horovod.Config{})
		if err != nil {
			return err
		}
		defer func() {
			ctx, cancel := context.WithTimeout(ctx, closeTimeout)
			defer cancel()
			err = errors.Join(err, s.Close(ctx))
		}()
		return rank(ctx, Rank{e, g, s})
	})
	if err = cmp.Or(err, goleak.Find(running)); err != nil {
		t.Error(err)
	}
}

// Shuffle finds an access that an op has not declared. It runs program once in push order, and then under that many
// seeded shuffles of the ready ops, each time on a new engine with one worker. The test fails, with the seed, if a
// result or an error differs.
//
// program pushes its ops, and returns a function that gives the result once they have all ended.
func Shuffle[T any](t testing.TB, runs int, program func(ctx context.Context, e *engine.Engine) (result func() T)) {
	t.Helper()
	run := func(schedule engine.Schedule, seed uint64) (T, string) {
		e, err := engine.New(engine.Config{Workers: 1, Schedule: schedule, Seed: seed, Logger: zaptest.NewLogger(t)})
		if err != nil {
			t.Fatal(err)
		}
		defer e.Close(t.Context())
		result := program(t.Context(), e)
		var failures []string
		for _, err := range unjoin(closeEngine(e)) {
			firstLine, _, _ := strings.Cut(err.Error(), "\n") // a panic's stack differs from run to run
			failures = append(failures, firstLine)
		}
		return result(), fmt.Sprintf("%q", failures)
	}
	want, wantFailures := run(engine.Serial, 0)
	for seed := range uint64(max(runs, 0)) {
		if got, failures := run(engine.Shuffle, seed); !reflect.DeepEqual(want, got) || failures != wantFailures {
			t.Errorf("some op uses what it does not declare: repeat it with engine.Config{Workers: 1, Schedule: engine.Shuffle, Seed: %d}\n"+
				"in push order: %v, failures %s\nshuffled:      %v, failures %s", seed, want, wantFailures, got, failures)
			return
		}
	}
}

func unjoin(err error) []error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return joined.Unwrap()
	}
	return slices.DeleteFunc([]error{err}, func(err error) bool { return err == nil })
}
