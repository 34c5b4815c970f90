package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
)

// releasedTrace was written by the first release.
const releasedTrace = "../../engine/trace/testdata/v1.json"

func benchEngine(args ...string) (string, error) {
	var out strings.Builder
	root := newRoot()
	root.SetOut(&out)
	root.SetArgs(append([]string{"bench", "engine"}, args...))
	err := root.Execute()
	return out.String(), err
}

func writeTraces(t *testing.T, traces ...*trace.Trace) string {
	var text strings.Builder
	require.NoError(t, trace.Merge(&text, traces...))
	path := filepath.Join(t.TempDir(), "trace.json")
	require.NoError(t, os.WriteFile(path, []byte(text.String()), 0o600))
	return path
}

func TestBenchEngineTimesEmptyOpsOnEachScheduler(t *testing.T) {
	out, err := benchEngine("chain", "--ops", "10", "--runs", "1", "-w", "1", "--schedulers", "all")
	require.NoError(t, err)
	require.Regexp(t, `^# chain: 10 empty ops, on \d+ cores?\n# goroutines uses all.*\nscheduler +workers +measured +speedup +ns/op +allocs/op\n`+
		`((varflow|replayed|goroutines|channels|conc) +1 +\S+s +1.00 +\d+ +[\d.]+\n){5}$`, out)
}

func TestBenchEngineMeasuresOnlyTheWorkersThatHaveCores(t *testing.T) {
	out, err := benchEngine("all-to-all", "--width", "4", "--steps", "3", "--length", "1us", "--ops", "12", "--runs", "1", "-w", "1,16384")
	require.NoError(t, err)
	require.Regexp(t, `only computed.*\n.*\nvarflow +1 +\S+s +1.00 +\d+ +[\d.]+ +12µs +1.00\nvarflow +16384( +-){4} +3µs +4.00\n$`, out)
}

func TestBenchEngineRunsAStoredTrace(t *testing.T) {
	out, err := benchEngine(releasedTrace, "--runs", "1", "-w", "1")
	require.NoError(t, err)
	require.Contains(t, out, "5 recorded ops")
	require.Contains(t, out, `Pool "io" keeps its recorded size of 1`)
	require.Regexp(t, `varflow +1 +\S+s +1.00 +\d+ +[\d.]+ +10ms +1.00\n$`, out)
}

func TestBenchEngineSaysWhatATraceLeavesOutAndKeepsNamesAsText(t *testing.T) {
	const name = "\x1b[2J%s\n"
	hour := func(id uint64, pool string, from time.Duration) engine.Event {
		start := time.Unix(0, 0).Add(from)
		end := start.Add(time.Hour)
		return engine.Event{ID: id, Name: name, Pool: pool, Pushed: start, Started: start, Returned: end, Ended: end}
	}
	path := writeTraces(t,
		&trace.Trace{Rank: 0, Events: []engine.Event{hour(1, "", 0)}},
		&trace.Trace{Rank: 1, Dropped: 7, Events: []engine.Event{hour(1, "", 0), hour(2, "", 3*time.Hour), hour(3, name, 3*time.Hour)}})

	out, err := benchEngine(path, "--runs", "0", "-w", "1-2")
	require.NoError(t, err)
	require.Contains(t, out, "rank 0: 1 recorded op,")
	require.Contains(t, out, "took 4h0m0s, of which 2h0m0s with no op pending. Its critical path is 1h0m0s.")
	require.Contains(t, out, "7 more ops")
	require.Contains(t, out, `Pool "\x1b[2J%s\n"`)
	require.NotContains(t, out, "\x1b")
	require.Regexp(t, `varflow +1( +-){4} +2h0m0s +1.00\nvarflow +2( +-){4} +1h0m0s +2.00\n$`, out)

	out, err = benchEngine(path, "--runs", "0", "--rank", "1")
	require.NoError(t, err)
	require.NotContains(t, out, "rank 0")
}

func TestBenchEngineRefusesFlagsForMeasuringIfItOnlyComputes(t *testing.T) {
	for args, want := range map[string]string{
		"--runs 0 --schedulers all":  "--schedulers is for measured runs, and --runs 0 only computes",
		"--runs 0 --memory 1M":       "--memory is for measured runs",
		"-w 16384 --schedulers conc": "--schedulers is for measured runs, and more --workers than cores",
		"-w 16384 --runs 5":          "--runs is for measured runs",
	} {
		_, err := benchEngine(strings.Fields("chain --length 1us " + args)...)
		require.ErrorContains(t, err, want, args)
	}
}

func TestBenchEngineRefusesBadFlagsAndFilesBeforeItRuns(t *testing.T) {
	for args, want := range map[string]string{
		"":                              "nothing to run",
		"chain stencl":                  `"stencl" is neither a file nor one of chain, fan`,
		"chain -w 0":                    `--workers has "0"`,
		"chain --schedulers ants":       `--schedulers has "ants": want some of varflow, replayed`,
		"chain --schedulers=":           "--schedulers is empty",
		"chain --length 0":              "--length is 0s",
		"chain --ops 0":                 "--ops is 0",
		"chain --runs -1":               "--runs is -1",
		"chain --runs 0":                "needs --length or a trace",
		"chain --width 4":               "--width is for fft",
		"fft --radix 4":                 "--radix is for nearest",
		"chain --rank 0":                "--rank is for a trace",
		"chain --memory 1M":             "--memory needs --length or --metg",
		"chain --metg --memory lots":    `--memory is "lots"`,
		"chain --metg --imbalance 3":    "--imbalance is 3",
		"chain --metg --length 1us":     "--length does not go with --metg",
		"chain --metg -w 16384":         "needs a core for each worker",
		"chain --curves .":              "want the name of a file",
		"chain --curves no/such/c.csv":  "whose folder does not exist",
		"chain fft --width 0":           "a width of 0",
		"all-to-all --width 10000":      "dependencies",
		"main.go":                       "main.go: not a whole trace",
		releasedTrace + " --rank 1":     "has no ops of rank 1",
		releasedTrace + " --length 1us": "--length is not for a trace",
	} {
		out, err := benchEngine(strings.Fields(args)...)
		require.ErrorContains(t, err, want, args)
		require.Empty(t, out, args)
	}
	_, err := benchEngine(writeTraces(t, &trace.Trace{}))
	require.ErrorContains(t, err, "trace.json has no ops")
}
