package kvstore_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

var errBoom = errors.New("boom")

type fixture struct {
	*kvstore.Store
	t testing.TB
	e *engine.Engine
}

func start(t *testing.T, updater kvstore.Updater) (context.Context, fixture) {
	e, err := engine.New(engine.Config{Workers: 4, Logger: zap.NewNop()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Close(context.Background()) })
	s, err := kvstore.New(t.Context(), e, kvstore.Config{Updater: updater})
	require.NoError(t, err)
	return t.Context(), fixture{s, t, e}
}

func scalar(x float64) *tensor.Tensor { return tensor.Wrap([]float64{x}) }

func (f fixture) failed() *tensor.Tensor {
	x := scalar(1000)
	f.e.Push(f.t.Context(), ops.Op{Name: "load", Invalid: errBoom}, vars.Write(x))
	return x
}

func (f fixture) pull(key string) (float64, error) {
	out := f.failed()
	f.Pull(f.t.Context(), key, out)
	err := f.e.Wait(f.t.Context(), out)
	return tensor.Data[float64](out)[0], err
}

func (f fixture) want(key string, want float64) {
	f.t.Helper()
	got, err := f.pull(key)
	require.NoError(f.t, err)
	require.InDelta(f.t, want, got, 1e-12)
}

func (f fixture) wantError(key, text string) {
	f.t.Helper()
	_, err := f.pull(key)
	require.ErrorContains(f.t, err, text)
}

// adding adds the sum, and fails on a negative one after having done so.
var adding = kvstore.UpdaterFunc(func(_ context.Context, _ string, sum, stored *tensor.Tensor) error {
	x := &tensor.Data[float64](sum)[0]
	if tensor.Data[float64](stored)[0] += *x; *x < 0 {
		return errors.New("negative")
	}
	*x = math.NaN()
	return nil
})

func TestFourDevices(t *testing.T) {
	for want, updater := range map[float64]kvstore.Updater{4: nil, 16: adding} {
		ctx, s := start(t, updater)
		s.Init(ctx, "w", scalar(0))
		for range 4 {
			s.Push(ctx, "w", scalar(1), scalar(1), scalar(1), scalar(1))
		}
		s.want("w", want)
	}
}

func TestEachPullSeesItsOwnRound(t *testing.T) {
	ctx, s := start(t, adding)
	one := scalar(1)
	s.Init(ctx, "w", one)
	var outs []*tensor.Tensor
	for i := range 200 {
		outs = append(outs, scalar(0))
		s.PushPull(ctx, "w", outs[i], one)
	}
	require.NoError(t, s.Close(ctx))
	for i, out := range outs {
		require.EqualValues(t, i+2, tensor.Data[float64](out)[0])
	}
	require.EqualValues(t, 1, tensor.Data[float64](one)[0], "the store works on copies")
	s.wantError("w", "kvstore is closed")
}

func TestAFailedPushFailsOnlyItsRound(t *testing.T) {
	ctx, s := start(t, adding)
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	s.Init(ctx, "w", scalar(0))
	rounds := 0.0
	for text, push := range map[string]func(){
		"boom":                                  func() { s.Push(ctx, "w", scalar(1), s.failed()) },
		"canceled":                              func() { s.Push(cancelled, "w", scalar(1)) },
		`key "w" holds float64[1], not int8[1]`: func() { s.Push(ctx, "w", tensor.New[int8](1)) },
		"nil variable":                          func() { s.Push(ctx, "w", nil) },
		"no values":                             func() { s.Push(ctx, "w") },
	} {
		push()
		s.wantError("w", text)
		s.wantError("w", text)
		s.Push(ctx, "w", scalar(1))
		rounds++
		s.want("w", rounds)
	}
}

func TestAFailedUpdaterOrInitFailsTheKey(t *testing.T) {
	ctx, s := start(t, adding)
	s.Init(ctx, "other", scalar(7))
	for text, fail := range map[string]func(){
		"negative":     func() { s.Push(ctx, "w", scalar(-1)) },
		"boom":         func() { s.Init(ctx, "w", s.failed()) },
		"nil variable": func() { s.Init(ctx, "w", nil) },
	} {
		s.Init(ctx, "w", scalar(5))
		s.want("w", 5)
		fail()
		s.Push(ctx, "w", scalar(1))
		s.wantError("w", text)
		s.want("other", 7)
	}
}

func TestUnknownKey(t *testing.T) {
	ctx, s := start(t, nil)
	s.Push(ctx, "nope", scalar(1))
	require.ErrorIs(t, s.e.WaitAll(ctx), kvstore.ErrUnknownKey)
	s.wantError("nope", `unknown key "nope"`)
}

func TestAnOptimizerKeepsItsStateUntilTheNextInit(t *testing.T) {
	sgd, err := optim.NewSGD(optim.Config{LearningRate: 0.1, Momentum: 0.9})
	require.NoError(t, err)
	ctx, s := start(t, sgd)
	for range 2 {
		s.Init(ctx, "w", scalar(1))
		for _, g := range []*tensor.Tensor{scalar(1), s.failed(), scalar(0.5), scalar(-2)} {
			s.Push(ctx, "w", g)
		}
		s.want("w", 0.834)
	}
}

func Example() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})
	sgd, _ := optim.NewSGD(optim.Config{LearningRate: 0.5})
	store, _ := kvstore.New(ctx, e, kvstore.Config{Updater: sgd})

	w := tensor.Wrap([]float32{1, 1})
	store.Init(ctx, "w", w)
	store.Push(ctx, "w", tensor.Wrap([]float32{1, 0}), tensor.Wrap([]float32{1, 4}))
	store.Pull(ctx, "w", w)

	fmt.Println(e.Close(ctx), tensor.Data[float32](w))
	// Output: <nil> [0 -1]
}

func TestACallInsideAnOpPassesOneThatWaitsForRoom(t *testing.T) {
	row, index := tensor.New[float32](1, 1), tensor.Wrap([]int64{0})
	for name, call := range map[string]func(ctx context.Context, s *kvstore.Store, x *tensor.Tensor){
		"Init":     func(ctx context.Context, s *kvstore.Store, x *tensor.Tensor) { s.Init(ctx, "k", x) },
		"Push":     func(ctx context.Context, s *kvstore.Store, x *tensor.Tensor) { s.Push(ctx, "k", x) },
		"Pull":     func(ctx context.Context, s *kvstore.Store, x *tensor.Tensor) { s.Pull(ctx, "k", x) },
		"PushRows": func(ctx context.Context, s *kvstore.Store, _ *tensor.Tensor) { s.PushRows(ctx, "k", row, index) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, x := t.Context(), tensor.New[float32](1, 1)
				e, err := engine.New(engine.Config{MaxPending: 1})
				require.NoError(t, err)
				s, err := kvstore.New(ctx, e, kvstore.Config{})
				require.NoError(t, err)
				s.Init(ctx, "k", x)

				start := time.Now()
				e.Push(ctx, ops.Op{Run: func(ctx context.Context) error {
					time.Sleep(time.Second)
					call(ctx, s, x)
					return nil
				}})
				call(ctx, s, x)
				assert.GreaterOrEqual(t, time.Since(start), time.Second, "the call from outside has waited for room")
				require.NoError(t, s.Close(ctx))
				require.NoError(t, e.Close(ctx))
			})
		})
	}
}

func TestAnInitThatWaitsForRoomComesAfterOneInsideAnOp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		e, err := engine.New(engine.Config{MaxPending: 1})
		require.NoError(t, err)
		s, err := kvstore.New(ctx, e, kvstore.Config{})
		require.NoError(t, err)
		e.Push(ctx, ops.Op{Run: func(ctx context.Context) error {
			time.Sleep(time.Second)
			s.Init(ctx, "k", filled(2, 2))
			return nil
		}})
		s.Init(ctx, "k", filled(3, 3))

		out := filled(0, 3)
		s.Pull(ctx, "k", out)
		require.NoError(t, s.Close(ctx))
		require.NoError(t, e.Close(ctx))
		require.Equal(t, []float32{3, 3, 3}, tensor.Data[float32](out))
	})
}
