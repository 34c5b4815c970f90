package main

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/examples/internal/mnisttest"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

func TestMain(m *testing.M) {
	if ranktest.Role() == "" {
		os.Exit(m.Run())
	}
	main()
}

func TestItTrainsUnderEveryLauncher(t *testing.T) {
	args := []string{"-data", mnisttest.Stripes(t, 200), "-batch", "10", "-hidden", "8"}
	var alone strings.Builder
	require.NoError(t, run(t.Context(), args, &alone))
	firstLoss := regexp.MustCompile(`epoch 1: mean loss \d\.\d\d`).FindString(alone.String())
	accuracy := regexp.MustCompile(`test accuracy (100|[5-9]\d)\.\d\d%`).FindString(alone.String())
	require.True(t, firstLoss != "" && accuracy != "", alone.String())
	check := func(t *testing.T, command []string) {
		output := ranktest.Start(t, "gomlx", nil, command...).Succeed()
		require.Contains(t, output, firstLoss)
		require.Contains(t, output, accuracy)
	}

	launcher := filepath.Join(t.TempDir(), "varflow.exe")
	build := exec.CommandContext(t.Context(), "go", "build", "-o", launcher, "./cmd/varflow")
	build.Dir = "../.."
	output, err := build.CombinedOutput()
	require.NoError(t, err, string(output))
	check(t, append([]string{launcher, "run", "-n", "3", "--min-ranks", "2", "--", ranktest.Self(t)}, args...))
	check(t, append([]string{launcher, "run", "-n", "2", "--", ranktest.Self(t)}, args...))
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) { check(t, mpirun(2, args...)) })
}

func TestItResumesToTheWeightsOfAnUnbrokenRun(t *testing.T) {
	args := []string{"-data", mnisttest.Stripes(t, 50), "-batch", "20", "-hidden", "4"}
	train := func(more ...string) string {
		var out strings.Builder
		require.NoError(t, run(t.Context(), append(more, args...), &out))
		return out.String()
	}
	dir := t.TempDir()
	require.Regexp(t, `epoch 1: .* accuracy \d+\.\d\d%`, train("-checkpoint", dir))
	resumed := train("-checkpoint", dir, "-epochs", "2")
	require.NotContains(t, resumed, "epoch 1")
	_, result, ok := strings.Cut(train("-epochs", "2"), "weights sha256")
	require.True(t, ok)
	require.Contains(t, resumed, result)
}

func TestBadFlags(t *testing.T) {
	require.ErrorContains(t, run(t.Context(), []string{"-epochs", "0"}, io.Discard), "-epochs is 0")
	require.ErrorContains(t, run(t.Context(), []string{"-data", mnisttest.Stripes(t, 10)}, io.Discard), "up to the 10 images")
}
