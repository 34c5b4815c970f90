package modelstore_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

type fixture struct {
	store *modelstore.Store
	t     *testing.T
	e     *engine.Engine
	w     *tensor.Tensor
}

func start(t *testing.T) (context.Context, fixture) {
	e, err := engine.New(engine.Config{Workers: 2})
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Close(context.Background()) })
	w := tensor.New[float32](100)
	s, err := modelstore.New(t.Context(), e, map[string]*tensor.Tensor{"w": w}, modelstore.Config{})
	require.NoError(t, err)
	return t.Context(), fixture{s, t, e, w}
}

// train makes the weights equal to each iteration in turn, and stores them.
func (f fixture) train(iterations ...int) {
	for _, i := range iterations {
		linalg.Fill(f.t.Context(), f.e, f.w, float64(i))
		f.store.Snapshot(f.t.Context(), i)
	}
}

func (f fixture) kept(want ...int) {
	f.t.Helper()
	got, err := f.store.Iterations(f.t.Context())
	require.NoError(f.t, err)
	require.Equal(f.t, want, got)
}

func (f fixture) read(iteration int, want float32) error {
	return f.store.Read(f.t.Context(), iteration, func(model map[string]*tensor.Tensor) error {
		assert.Equal(f.t, slices.Repeat([]float32{want}, 100), tensor.Data[float32](model["w"]))
		return nil
	})
}

func TestTheLastThreeAreKept(t *testing.T) {
	ctx, f := start(t)
	require.Equal(t, 400, f.store.ModelBytes())
	f.kept(0)
	f.train(1, 2, 5, 4)
	f.kept(2, 4, 5)
	require.NoError(t, errors.Join(f.read(2, 2), f.read(5, 5)))
	require.ErrorIs(t, f.read(1, 0), modelstore.ErrDropped)
	require.ErrorIs(t, f.read(6, 0), modelstore.ErrNotYet)

	for _, refused := range []int{4, 1, -1} {
		f.train(refused)
		require.ErrorIs(t, f.store.Wait(ctx), modelstore.ErrRefused)
		f.kept(2, 4, 5)
	}
	f.store.Reset(ctx)
	f.kept(0)
	require.NoError(t, f.read(0, 5))
}

func TestAFailedStepIsNeverStoredAndRestoringHeals(t *testing.T) {
	ctx, f := start(t)
	f.train(1, 2)
	grad := vars.New("grad")
	f.e.Push(ctx, ops.Op{Invalid: io.EOF}, vars.Write(grad))
	f.store.Snapshot(ctx, 3, grad)
	f.e.Push(ctx, ops.Op{Invalid: io.EOF}, vars.Write(f.w))
	f.store.Snapshot(ctx, 4)
	require.ErrorIs(t, f.store.Wait(ctx), io.EOF)
	f.kept(0, 1, 2)

	f.store.Restore(ctx, 3)
	require.ErrorIs(t, f.e.Wait(ctx, f.w), modelstore.ErrNotYet)
	f.store.Restore(ctx, 1)
	require.NoError(t, f.e.Wait(ctx, f.w))
	require.EqualValues(t, 1, tensor.Data[float32](f.w)[99])
}

func TestRewindFreesTheLaterIterations(t *testing.T) {
	ctx, f := start(t)
	f.train(100, 4000, 5000)
	f.store.Rewind(ctx, 50)
	require.ErrorIs(t, f.store.Wait(ctx), modelstore.ErrDropped)
	require.NoError(t, f.e.Wait(ctx, f.w))
	f.kept(100, 4000, 5000)

	fail(ctx, f.e, f.w)
	f.store.Rewind(ctx, 100)
	require.NoError(t, f.e.Wait(ctx, f.w))
	require.EqualValues(t, 100, tensor.Data[float32](f.w)[99])
	f.kept(100)
	require.ErrorIs(t, f.read(5000, 0), modelstore.ErrNotYet)
	f.train(200, 300, 4000)
	f.kept(200, 300, 4000)
}

func TestRestoreHealsAModelThatHasATensorAndItsSlice(t *testing.T) {
	ctx, e, flat := t.Context(), newEngine(t), floats(1, 2)
	store := must(modelstore.New(ctx, e, model{"flat": flat, "tail": flat.Slice(1, 2)}, modelstore.Config{}))
	fail(ctx, e, flat)
	store.Restore(ctx, 0)
	require.NoError(t, e.Wait(ctx, flat))
}

func TestARewindLeavesALentModelAsItIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, f := start(t)
		f.train(1, 2)
		require.NoError(t, f.store.Read(ctx, 1, func(model map[string]*tensor.Tensor) error {
			f.store.Rewind(ctx, 0)
			f.train(7) // into the other free slot, with no wait
			f.kept(0, 7)
			f.train(8)
			synctest.Wait()
			require.EqualValues(t, 1, tensor.Data[float32](model["w"])[0])
			return nil
		}))
		f.kept(0, 7, 8)
	})
}

func TestAModelThatIsBeingReadIsNotReused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, f := start(t)
		require.NoError(t, f.store.Read(ctx, 0, func(model map[string]*tensor.Tensor) error {
			f.train(1, 2)
			f.kept(0, 1, 2)
			f.train(3, 4)
			synctest.Wait()
			require.Zero(t, tensor.Data[float32](model["w"])[0])
			return nil
		}))
		f.kept(2, 3, 4)
		require.NoError(t, f.read(3, 3))
	})
}

func Example() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})
	w := tensor.Wrap([]float32{1})
	models, _ := modelstore.New(ctx, e, map[string]*tensor.Tensor{"w": w}, modelstore.Config{})
	for iteration := 1; iteration <= 4; iteration++ {
		linalg.Scale(ctx, e, w, 2)
		models.Snapshot(ctx, iteration)
	}
	models.Restore(ctx, 2)
	kept, _ := models.Iterations(ctx)
	fmt.Println(e.Close(ctx), kept, tensor.Data[float32](w))
	// Output: <nil> [2 3 4] [4]
}
