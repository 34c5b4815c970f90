package engine_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/internal/goroutine"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	bg       = context.Background()
	errBoom  = errors.New("boom")
	errOther = errors.New("other")
)

// start returns an engine that closes with the test. Its logs are dropped unless cfg has a logger.
func start(t testing.TB, cfg engine.Config) *engine.Engine {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = zap.NewNop()
	}
	e, err := engine.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Close(bg) })
	return e
}

func startLogged(t testing.TB, cfg engine.Config) (*engine.Engine, *observer.ObservedLogs) {
	t.Helper()
	core, logs := observer.New(zap.WarnLevel)
	cfg.Logger = zap.New(core)
	return start(t, cfg), logs
}

func returning(name string, err error) ops.Op {
	return ops.Op{Name: name, Run: func(context.Context) error { return err }}
}

func doing(name string, fn func()) ops.Op {
	return ops.Op{Name: name, Run: func(context.Context) error {
		fn()
		return nil
	}}
}

var noop = returning("noop", nil)

// never is an op that must not run.
func never(t testing.TB, name string) ops.Op {
	return doing(name, func() { t.Errorf("op %q ran", name) })
}

// occupy pushes an op that keeps its worker until release is called, and returns once it runs.
func occupy(ctx context.Context, e *engine.Engine, name string, access ...vars.Access) (release func()) {
	running, released := make(chan struct{}), make(chan struct{})
	e.Push(ctx, doing(name, func() {
		close(running)
		<-released
	}), access...)
	<-running
	return sync.OnceFunc(func() { close(released) })
}

// hold pushes an async op, and returns its done once it has started.
func hold(ctx context.Context, e *engine.Engine, name string, access ...vars.Access) callback.Done {
	started := make(chan callback.Done, 1)
	e.Push(ctx, ops.Op{Name: name, Async: func(_ context.Context, done callback.Done) { started <- done }}, access...)
	return <-started
}

// record returns the graph of what push pushes.
func record(t testing.TB, e *engine.Engine, push func(ctx context.Context)) *engine.Graph {
	t.Helper()
	g, err := e.Record(bg, func(ctx context.Context) error {
		push(ctx)
		return nil
	})
	require.NoError(t, err)
	return g
}

func cancelled(cause error) context.Context {
	ctx, cancel := context.WithCancelCause(bg)
	cancel(cause)
	return ctx
}

// requireFailure checks that err is the failure of the named op, with the given cause.
func requireFailure(t testing.TB, err error, op string, cause error) {
	t.Helper()
	var failure *ops.Error
	require.ErrorAs(t, err, &failure)
	require.Equal(t, op, failure.Op)
	require.ErrorIs(t, failure.Err, cause)
}

// failedOps names the ops whose failures are joined in err.
func failedOps(err error) (names []string) {
	errs := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		errs = joined.Unwrap()
	}
	for _, err := range errs {
		if failure := new(ops.Error); errors.As(err, &failure) {
			names = append(names, failure.Op)
		}
	}
	return names
}

func skipIfWaitsAllocate(t testing.TB) {
	t.Helper()
	if race.Enabled {
		t.Skip("sync.Pool drops items under -race")
	}
	if testing.AllocsPerRun(1, func() { goroutine.Current() }) > 0 {
		t.Skip("without assembly, a wait reads its goroutine's number from a stack trace")
	}
}
