package varflow_test

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/benchmarks"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
	"github.com/varflow/varflow/testutil/conformance"
	"github.com/varflow/varflow/vars"
)

// The zero value of a type that has no constructor either works, or is refused with an error.
func TestZeroValues(t *testing.T) {
	testutil.Cluster(t, 1, func(ctx context.Context, r testutil.Rank) error {
		e, refused := r.Engine, new(vars.Var)
		nothing := func(context.Context) error { return nil }

		e.Push(ctx, ops.Op{}, vars.Overwrite(refused))
		assert.ErrorContains(t, e.Wait(ctx, refused), "neither Run nor Async")
		assert.ErrorContains(t, e.Do(ctx, nothing, vars.Access{}), "nil variable")
		assert.ErrorContains(t, e.Do(ctx, nothing, vars.Read((*tensor.Tensor)(nil))), "nil variable")
		assert.ErrorContains(t, e.Do(ctx, nothing, vars.Read(new(struct{ *vars.Var }))), "nil variable")
		assert.NoError(t, e.Do(ctx, nothing, vars.Write(new(horovod.Output)), vars.Write(new(struct{ vars.Var }))))
		assert.NoError(t, r.Group.AllReduce(ctx, tensor.Buffer{}, tensor.Buffer{}, 0))

		_, err := optim.NewSGD(optim.Config{})
		assert.ErrorContains(t, err, "LearningRate")
		assert.NoError(t, errors.Join(new(trace.Trace).WriteJSON(io.Discard), new(trace.Trace).WriteDOT(io.Discard)))
		assert.Empty(t, new(trace.Trace).CriticalPath())

		saved, err := modelstore.Save(t.TempDir(), new(modelstore.Checkpoint), 0)
		assert.NoError(t, err)
		_, err = modelstore.Load(saved)
		assert.NoError(t, err)
		models, err := modelstore.New(ctx, e, nil, modelstore.Config{})
		assert.NoError(t, errors.Join(err, models.Wait(ctx)))

		store, err := kvstore.New(ctx, e, kvstore.Config{})
		return errors.Join(err, store.Close(ctx))
	})
	_, err := benchmarks.Measure(benchmarks.Engine(engine.Config{}), benchmarks.Workload{}, 1, 1)
	assert.Error(t, err)
	_, err = benchmarks.Measure(benchmarks.Scheduler{}, benchmarks.Chain(), 1, 1)
	assert.Error(t, err)
	assert.Error(t, conformance.Case{}.Run(t.Context(), local.Open, 1, conformance.Options{}))
}
