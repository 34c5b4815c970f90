package specimens_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sourcegraph/conc/pool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/internal/testsupport/testsize"
	"github.com/varflow/varflow/testutil"
	"github.com/varflow/varflow/testutil/conformance"
	"github.com/varflow/varflow/testutil/internal/blame"
	"github.com/varflow/varflow/testutil/internal/specimens"
)

var (
	specimenFlag = flag.String("specimen", "", "the name of the plugin that TestSpecimen runs the kit on")
	watchdogFlag = flag.Duration("watchdog", 0, "the kit's time-out, if not its default")
)

// TestSpecimen is what a plugin's author would write. Each specimen gets a process of its own, since it may crash or hang.
func TestSpecimen(t *testing.T) {
	all := slices.Concat(specimens.Faulty(), specimens.Sound())
	i := slices.IndexFunc(all, func(p specimens.Plugin) bool { return p.Name == *specimenFlag })
	if *specimenFlag == "" {
		t.Skip("it needs -specimen")
	}
	require.GreaterOrEqual(t, i, 0, "there is no specimen %q", *specimenFlag)
	testutil.TestBackend(t, testutil.Plugin{Open: all[i].Open, Options: conformance.Options{Timeout: *watchdogFlag}})
}

// verdict is what the kit has said of a specimen.
type verdict struct {
	passed bool
	// failedIn is the first subtest that has failed or crashed, or "" if none has within the time.
	failedIn string
	// rule is the one that the kit has named, or "crash".
	rule   string
	output string
}

var (
	startedSubtest = regexp.MustCompile(`=== RUN +TestSpecimen/(\S+)`)
	brokenRule     = regexp.MustCompile(`broken rule: (.*)`)
)

// runKit runs the subtests that match, until the first failure or the end of ctx.
func runKit(ctx context.Context, name, subtests string, flags ...string) verdict {
	flags = append(flags, "-specimen="+name, "-test.run=^TestSpecimen$/"+subtests, "-test.v", "-test.failfast")
	output, err := exec.CommandContext(ctx, os.Args[0], flags...).CombinedOutput()
	v := verdict{passed: err == nil, output: string(output)}
	started := startedSubtest.FindAllStringSubmatch(v.output, -1)
	if err == nil || ctx.Err() != nil || len(started) == 0 {
		return v
	}
	v.failedIn, v.rule = started[len(started)-1][1], "crash"
	if broken := brokenRule.FindStringSubmatch(v.output); broken != nil {
		v.rule = broken[1]
	}
	return v
}

// BenchmarkCatchRate runs the whole kit with its defaults on every specimen, for at most two minutes each. It runs as many
// at once as there are cores, and prints how each has fared.
func BenchmarkCatchRate(b *testing.B) {
	const limit = 2 * time.Minute
	var caught atomic.Int64
	runs := pool.New().WithMaxGoroutines(runtime.GOMAXPROCS(0))
	for _, p := range specimens.Faulty() {
		runs.Go(func() {
			ctx, cancel := context.WithTimeout(b.Context(), limit)
			defer cancel()
			if v := runKit(ctx, p.Name, ""); v.failedIn != "" {
				caught.Add(1)
				fmt.Println(p.Name, v.failedIn, v.rule)
			} else {
				fmt.Printf("# missed %s: %s\n", p.Name, p.Fault)
			}
		})
	}
	runs.Wait()
	b.ReportMetric(float64(caught.Load()), "caught")
	b.ReportMetric(float64(len(specimens.Faulty())), "specimens")
}

// BenchmarkSound times the whole kit on each correct back end, which it must pass.
func BenchmarkSound(b *testing.B) {
	for _, p := range specimens.Sound() {
		b.Run(p.Name, func(b *testing.B) {
			for b.Loop() {
				v := runKit(b.Context(), p.Name, "")
				require.True(b, v.passed, v.output)
			}
		})
	}
}

func skipUnlessFull(t *testing.T) {
	if !testsize.Full() || race.Enabled || runtime.GOOS != "linux" {
		t.Skip("it runs only with VARFLOW_TEST_FULL, on Linux, and without the race detector, which would do the catching")
	}
}

// The cases must go on catching what they have caught. A specimen that hangs gets a short watchdog. For any other, a hang
// does not count, since a busy machine could be its cause.
func TestFaultySpecimensAreCaught(t *testing.T) {
	skipUnlessFull(t)
	table, err := os.ReadFile("testdata/caught.txt")
	require.NoError(t, err)
	rows := strings.Split(strings.TrimSpace(string(table)), "\n")[1:]
	require.Len(t, rows, len(specimens.Faulty()))
	for _, row := range rows {
		fields := strings.Fields(row)
		name, subtest, hangs := fields[0], fields[1], len(fields) > 2
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Some bugs need bad luck, which in a whole run the other cases give them more chances for.
			flags := []string{"-test.count=10", "-watchdog=20s"}
			if hangs {
				flags = []string{"-test.count=10", "-watchdog=2s"}
			}
			v := runKit(t.Context(), name, "^"+strings.ReplaceAll(subtest, "/", "$/^")+"$", flags...)
			assert.Equal(t, subtest, v.failedIn, v.output)
			assert.True(t, hangs || v.rule != blame.RuleNoHang, v.output)
		})
	}
}

func TestSoundSpecimensPassTheShortKit(t *testing.T) {
	skipUnlessFull(t)
	for _, p := range specimens.Sound() {
		t.Run(p.Name, func(t *testing.T) {
			t.Parallel()
			v := runKit(t.Context(), p.Name, "^3ranks$", "-test.short")
			assert.True(t, v.passed, v.output)
		})
	}
}
