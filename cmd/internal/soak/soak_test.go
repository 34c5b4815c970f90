package main

import (
	"context"
	"errors"
	"io"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/testsupport/footprint"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// These tests show that the soak's checks can fail. The soak itself is not among the tests.

func TestTheOracleFindsWhatIsWrong(t *testing.T) {
	writing := func(err error) func(context.Context, *stack, *tensor.Tensor) {
		return func(ctx context.Context, s *stack, x *tensor.Tensor) {
			s.engine.Push(ctx, ops.Op{Run: func(context.Context) error {
				tensor.Data[float32](x)[x.Len()-1]++
				return err
			}}, vars.Write(x))
		}
	}
	for want, sabotage := range map[string]func(context.Context, *stack, *tensor.Tensor){
		"":            func(context.Context, *stack, *tensor.Tensor) {},
		"wrong value": writing(nil),
		"wrong error": writing(io.EOF),
		"a failure was lost": func(ctx context.Context, s *stack, x *tensor.Tensor) {
			s.expect(ctx, "nothing", x, true, nil)
		},
	} {
		err := collective.RunLocal(t.Context(), 2, func(ctx context.Context, g *collective.Group) error {
			s, err := openStack(ctx, g, 1, false)
			if err != nil {
				return err
			}
			for _, x := range s.families[0].tensors {
				sabotage(ctx, s, x)
			}
			return errors.Join(s.runBatch(ctx), s.close(ctx))
		})
		if want == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, want)
		}
	}
}

func TestGrowthIsNoticed(t *testing.T) {
	base := footprint.Usage{Heap: 1 << 20, Goroutines: 5, Descriptors: 5, Mappings: 5}
	require.False(t, exceeds(base, base))
	for _, u := range []footprint.Usage{{Heap: 6 << 20}, {Goroutines: 100}, {Descriptors: 6}, {Mappings: 6}} {
		require.True(t, exceeds(u, base), "%+v", u)
	}
	before := footprint.Measure()
	leak := make([]byte, 2*heapSlack)
	require.True(t, exceeds(footprint.Measure(), before))
	runtime.KeepAlive(leak)
}
