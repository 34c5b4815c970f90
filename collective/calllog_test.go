package collective

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/tensor"
)

func TestTheLogOfCallsIsWholeWheneverItIsCopied(t *testing.T) {
	t.Setenv(flight.Variable, t.TempDir())
	const calls = 20 * keptCollectives
	require.NoError(t, RunLocal(t.Context(), 2, func(ctx context.Context, g *Group) error {
		var copier sync.WaitGroup
		defer copier.Wait()
		copying, stop := context.WithCancel(ctx)
		defer stop()
		checked := make(chan struct{}) // The copier offers a token after each copy that has had entries.
		copier.Go(func() {
			for copying.Err() == nil {
				log := g.flight.calls.Copy()
				for i, e := range log.Entries {
					number := log.Serial - len(log.Entries) + 1 + i
					if e.Serial != number || e.Shape != fmt.Sprintf("max of %d int32", number%7) {
						assert.Fail(t, "a wrong entry", "call %d is %+v", number, e)
					}
				}
				if len(log.Entries) > 0 {
					select {
					case checked <- struct{}{}:
					default:
					}
				}
				runtime.Gosched()
			}
		})
		for number := 1; number <= calls; number++ {
			buf := tensor.NewBuffer(tensor.I32, number%7)
			if err := g.AllReduce(ctx, buf, buf, Max); err != nil {
				return err
			}
			if number%keptCollectives == 0 {
				<-checked // So every turn of the ring is copied, however the goroutines are scheduled.
			}
		}
		last := g.flight.calls.Copy()
		assert.Equal(t, calls, last.Serial)
		assert.Len(t, last.Entries, keptCollectives-1)
		return nil
	}))
}

func TestASummaryKeepsItsFieldsApart(t *testing.T) {
	for dtype := tensor.F16; dtype.Size() > 0; dtype++ {
		for root, kept := range map[int]int{0: 0, maxArgument: maxArgument, -1: maxArgument, math.MaxInt: maxArgument} {
			inCall := usage(0).afterCollective().enter(summarize(kindBroadcast, tensor.NewBuffer(dtype, 3), root))
			require.Equal(t, 1, inCall.slot())
			require.Equal(t, fmt.Sprintf("3 %v from root %d", dtype, kept), inCall.summary().shape())
		}
	}
}
