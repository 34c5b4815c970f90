package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/internal/testsupport/footprint"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// These tests show that the soak's checks can fail. The soak itself is not among the tests.

func TestTheOracleFindsWhatIsWrong(t *testing.T) {
	writing := func(err error) func(context.Context, *stack, *tensor.Tensor) {
		return func(ctx context.Context, s *stack, x *tensor.Tensor) {
			s.engine.Push(ctx, ops.Op{Run: func(context.Context) error {
				data, unreachable := s.device.elements(x)
				if unreachable == nil {
					data[len(data)-1]++
				}
				return errors.Join(err, unreachable)
			}}, vars.Write(x))
		}
	}
	for want, sabotage := range map[string]func(context.Context, *stack, *tensor.Tensor){
		"":            func(context.Context, *stack, *tensor.Tensor) {},
		"wrong value": writing(nil),
		"wrong error": writing(io.EOF),
		"a failure was lost": func(ctx context.Context, s *stack, x *tensor.Tensor) {
			s.expect("", "nothing", x, nil, func() expectation { return expectation{failed: true} }).take(ctx)
		},
	} {
		cfg := stackConfig{seed: 1, dir: t.TempDir(), reporter: reportTo(io.Discard)}
		err := collective.RunLocal(t.Context(), 2, func(ctx context.Context, g *collective.Group) error {
			s, err := openStack(ctx, g, cfg)
			if err != nil {
				return err
			}
			if want == "" {
				return errors.Join(s.runBatch(ctx), s.close(ctx))
			}
			m := move{family: s.families[0]}
			sabotage(ctx, s, m.tensors[m.dst])
			s.expectDst(engineOps, m).take(ctx)
			_ = s.engine.WaitAll(ctx) // The check has judged the failure.
			return errors.Join(s.firstViolation(), s.close(ctx))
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
	require.False(t, exceeds(base, base, 0))
	for _, u := range []footprint.Usage{{Heap: 6 << 20}, {Goroutines: 100}, {Descriptors: 6}, {Mappings: 6}} {
		require.True(t, exceeds(u, base, 0), "%+v", u)
	}
	before := footprint.Measure()
	leak := make([]byte, 2*heapSlack)
	require.True(t, exceeds(footprint.Measure(), before, 0))
	runtime.KeepAlive(leak)
}

func TestACheckpointThatIsWrongMissingOrDamagedIsNoticed(t *testing.T) {
	dir := t.TempDir()
	metadata := contents{"x": {{pattern{1, 2}, 2}}}.metadata()
	save := func(data ...float32) string {
		c := &modelstore.Checkpoint{Iteration: 3, Metadata: metadata, Tensors: map[string]*tensor.Tensor{"x": tensor.Wrap(data, len(data))}}
		path, err := modelstore.Save(dir, c, 0)
		require.NoError(t, err)
		return path
	}
	save(1, 3)
	require.ErrorContains(t, checkSaved(dir, 3), "wrong value")
	save(1, 2, 0)
	require.ErrorContains(t, checkSaved(dir, 3), "too many")
	path := save(1, 2)
	require.NoError(t, checkSaved(dir, 3))
	require.ErrorContains(t, checkSaved(dir, 4), "iteration 4 was reported saved")
	require.NoError(t, os.Truncate(path, 100))
	require.ErrorContains(t, checkSaved(dir, 0), path)
}

func TestAStepThatEndsInTwoViewsIsNoticed(t *testing.T) {
	var h history
	first, second := view{ID: 1, Size: 2}, view{ID: 2, Size: 2}
	for _, e := range []stepEvent{{0, first}, {1, first}, {0, first}, {2, second}} {
		require.NoError(t, h.add(e))
	}
	require.ErrorContains(t, h.add(stepEvent{1, second}), "step 1 has ended twice")
	h.rewind(1)
	require.NoError(t, h.add(stepEvent{1, second}))
	require.ErrorContains(t, h.add(stepEvent{0, second}), "step 0 has ended twice")
}

func TestBlameForAnotherRankIsNoticed(t *testing.T) {
	const right = "Look at rank 1: the others have lost it.\n"
	require.NoError(t, checkSuspects(right, 1))
	require.NoError(t, checkSuspects("Look at rank 1 (process 7 on node): it has left.\n", 1))
	const planted = "Look at rank 0: the first divergence is there, with a failed input.\n"
	require.NoError(t, checkSuspects(planted+right, 1))
	for _, report := range []string{"", planted, "Look at rank 12: why.\n", "Look at ranks 1, 2: why.\n", right + "Look at rank 0: why.\n"} {
		require.ErrorContains(t, checkSuspects(report, 1), "does not blame it alone")
	}
}

func TestATimelineThatIsCutShortIsNoticed(t *testing.T) {
	var whole bytes.Buffer
	require.NoError(t, new(trace.Trace).WriteJSON(&whole))
	path := filepath.Join(t.TempDir(), "timeline.json")
	require.NoError(t, os.WriteFile(path, whole.Bytes(), 0o600))
	require.NoError(t, checkTimeline(path))
	require.NoError(t, os.Truncate(path, int64(whole.Len()/2)))
	require.ErrorContains(t, checkTimeline(path), path)
}

func TestWhatIsNeverCoveredIsNamed(t *testing.T) {
	var c coverage
	for _, f := range features {
		c.countCheck(f, map[column]bool{values: true, failures: true, onDevice: f != joins, replayed: f != storeCheckpoints, withFaults: true})
	}
	for _, f := range faults {
		if f != longStop {
			c.countFault(f)
		}
	}
	for _, i := range inspections {
		if i != noGrowth {
			c.countInspection(i)
		}
	}
	require.EqualError(t, c.checkComplete(), "never covered: Join (on a device); a long SIGSTOP; no growth since the warm-up")
	c.countInspection(noGrowth)
	c.countCheck(joins, map[column]bool{onDevice: true})
	c.countFault(longStop)
	require.NoError(t, c.checkComplete())
}
