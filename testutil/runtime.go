package testutil

import (
	"cmp"
	"context"
	"errors"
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
