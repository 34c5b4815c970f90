package horovod_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestMain(m *testing.M) {
	ranktest.OverlapWaits()
	goleak.VerifyTestMain(m)
}

var errBoom = errors.New("boom")

// rank is all that one rank of a test has.
type rank struct {
	*horovod.Session
	e    *engine.Engine
	g    *collective.Group
	logs *observer.ObservedLogs
}

// cluster runs body on n ranks. Its clock is simulated: it advances when all ranks are blocked.
func cluster(t *testing.T, n int, cfg horovod.Config, body func(ctx context.Context, t *testing.T, r rank)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, collective.RunLocal(t.Context(), n, func(ctx context.Context, g *collective.Group) error {
			core, logs := observer.New(zap.WarnLevel)
			e, err := engine.New(engine.Config{Workers: 2, Logger: zap.New(core), StallWarning: -1})
			if err != nil {
				return err
			}
			defer e.Close(ctx)
			s, err := horovod.New(ctx, e, g, cfg)
			if err != nil {
				return err
			}
			body(ctx, t, rank{s, e, g, logs})
			return s.Close(ctx)
		}))
	})
}

func (r rank) fail(ctx context.Context, v vars.Ref) {
	r.e.Push(ctx, ops.Op{Name: "load", Run: func(context.Context) error { return errBoom }}, vars.Overwrite(v))
}

// want waits for x and checks its values.
func (r rank) want(ctx context.Context, t *testing.T, x *tensor.Tensor, values ...float32) {
	t.Helper()
	if assert.NoError(t, r.e.Wait(ctx, x)) {
		assert.Equal(t, values, tensor.Data[float32](x), "rank %d", r.Rank())
	}
}

// sum pushes an all-reduce in place of scale times the rank's number, counted from 1.
func (r rank) sum(ctx context.Context, name string, scale float32) *tensor.Tensor {
	x := floats(scale * float32(r.Rank()+1))
	r.AllReduce(ctx, name, x, x, collective.Sum)
	return x
}

// got waits for an output, and returns its values.
func (r rank) got(ctx context.Context, t *testing.T, out *horovod.Output) []float32 {
	t.Helper()
	if !assert.NoError(t, r.e.Wait(ctx, out)) {
		return nil
	}
	return tensor.Data[float32](out.Tensor())
}

func floats(values ...float32) *tensor.Tensor { return tensor.Wrap(values) }

func assertBlames(t *testing.T, err error, rank int, text string) {
	t.Helper()
	if rankErr, ok := errors.AsType[*collective.RankError](err); assert.True(t, ok, "not a RankError: %v", err) {
		assert.Equal(t, rank, rankErr.Rank, "%v", err)
		assert.ErrorContains(t, err, text)
	}
}
