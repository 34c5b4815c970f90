package bench

import (
	"context"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEveryCollectiveChecksOut(t *testing.T) {
	for _, name := range Names() {
		var out strings.Builder
		run, err := Plan{Collective: name, Sizes: []string{"0", "3K"}, DType: "bfloat16", Op: "average", Iterations: 2}.Prepare(&out)
		require.NoError(t, err)
		require.NoError(t, collective.RunLocal(t.Context(), 3, run), name)
		require.Regexp(t, ` (3072|0) +[\d.]+ +[\d.]+ +[\d.]+ +0\n$`, out.String())
	}
}

// forgetful sums nothing.
type forgetful struct{ backend.Backend }

func (forgetful) AllReduce(_ context.Context, dst, src tensor.Buffer, _ collective.ReduceOp) error {
	copy(dst.Bytes(), src.Bytes())
	return nil
}

func TestWrongResultsAreCounted(t *testing.T) {
	run, err := Plan{Collective: "allreduce", Sizes: []string{"400"}, DType: "float32", Op: "sum", Iterations: 1}.Prepare(io.Discard)
	require.NoError(t, err)
	var ranks sync.WaitGroup
	for _, b := range local.New(2) {
		ranks.Go(func() { assert.EqualError(t, run(t.Context(), collective.New(forgetful{b})), "100 elements are wrong") })
	}
	ranks.Wait()
}

func TestABadPlanIsNamed(t *testing.T) {
	_, err := Plan{Sizes: []string{"1,5M", "17G"}, DType: "float", Op: "mean"}.Prepare(io.Discard)
	for _, want := range []string{`"1,5M" is not a size`, `"17G"`, `--dtype is "float": want float16, `, `--op is "mean"`} {
		require.ErrorContains(t, err, want)
	}
}

func FuzzParseSize(f *testing.F) {
	f.Add("64KiB")
	f.Add("99999999999999G")
	f.Fuzz(func(t *testing.T, text string) {
		size, _ := parseSize(text)
		require.True(t, 0 <= size && size <= maxBytes)
	})
}
