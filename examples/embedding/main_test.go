package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func output(t *testing.T, opts options) string {
	var out strings.Builder
	require.NoError(t, run(t.Context(), opts, &out))
	return out.String()
}

func TestTheTableLearns(t *testing.T) {
	require.Regexp(t, `(?s)^step   0: loss [12]\.\d+\n.*step 100: loss 0\.0000\n$`, output(t, options{ranks: 3, steps: 100}))
}

func TestTheOnlyProcessOfALauncherRunsItsRanksAsGoroutines(t *testing.T) {
	opts := options{ranks: 3, ranksGiven: true, steps: 1}
	want := output(t, opts)
	require.NotEqual(t, want, output(t, options{ranks: 1, steps: 1}))
	t.Setenv("SLURM_PROCID", "0")
	t.Setenv("SLURM_NTASKS", "1")
	require.Equal(t, want, output(t, opts))
}

func TestARunResumesToTheSameTable(t *testing.T) {
	unbroken, resumed := t.TempDir(), t.TempDir()
	want := output(t, options{ranks: 3, steps: 75, checkpoint: unbroken})
	require.Equal(t, want, output(t, options{ranks: 3, steps: 40, checkpoint: resumed})+output(t, options{ranks: 3, steps: 75, checkpoint: resumed}))

	var tables [2][]float32
	for i, dir := range []string{unbroken, resumed} {
		c, _, err := modelstore.Latest(dir)
		require.NoError(t, err)
		tables[i] = tensor.Data[float32](c.Tensors["table"])
	}
	require.Len(t, tables[0], rows*width)
	require.Equal(t, tables[0], tables[1])
}

func TestARunResumesOnOtherNumbersOfRanks(t *testing.T) {
	dir := t.TempDir()
	output(t, options{ranks: 3, steps: 100, checkpoint: dir})
	for i, ranks := range []int{5, 1, 2} {
		last := 125 + 25*i
		require.Equal(t, fmt.Sprintf("step %d: loss 0.0000\n", last), output(t, options{ranks: ranks, steps: last, checkpoint: dir}))
	}
}
