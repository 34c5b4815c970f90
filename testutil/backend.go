package testutil

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/testutil/conformance"
	"github.com/varflow/varflow/testutil/internal/blame"
)

// Plugin is a back end under test.
type Plugin struct {
	// Open is its factory. If it is nil, Name is that of a registered back end.
	Open backend.Factory
	Name string

	// Sizes are the sizes of group to try. nil means 1, 2, 3 and 5, and up to 65 for the cases that are about many ranks.
	Sizes []int

	// Processes runs each case on ranks that are new processes, for a plugin that can start only once in a process, and
	// so that a rank can really be killed. A crash of one fails the case, and so does a data race under -race.
	//
	// They run the calling test again, with the same -short and the test's own flags, up to the same call. Other calls of
	// TestBackend and BenchmarkBackend do nothing there. Plugins with the same Name whose Open is the same function, or
	// closures of it, are told apart by their order, so that must not vary as it does in a loop over a map.
	//
	// They end inside that call, and run none of the test's deferred calls or cleanups. So make folders and start servers
	// in Open, and not in the test before the call.
	Processes bool

	// Options has the seed, the watchdog's time, the ranks' devices, and what the plugin cannot do. VARFLOW_TEST_SEED
	// replaces the seed, and go test -short sets Short.
	conformance.Options
}

func (p *Plugin) prepare(t testing.TB) {
	if p.Open == nil {
		if p.Open = backend.Drivers()[p.Name].Open; p.Open == nil {
			t.Fatalf("the plugin has no Open, and %q is not registered", p.Name)
		}
	}
	if p.Sizes == nil {
		p.Sizes = []int{1, 2, 3, 5}
	}
	if len(p.Sizes) == 0 || slices.Min(p.Sizes) < 1 {
		t.Fatalf("the sizes are %v: want at least one, and none below 1", p.Sizes)
	}
	if text := strings.TrimSpace(os.Getenv("VARFLOW_TEST_SEED")); text != "" {
		var err error
		if p.Seed, err = strconv.ParseUint(text, 10, 64); err != nil {
			t.Fatalf("VARFLOW_TEST_SEED is %q: want the whole number that a failure has printed", text)
		}
	}
}

// TestBackend runs every case of package conformance on the plugin, as subtests such as "3ranks/door/order".
// Once a call has hung it skips the remaining cases, since each might wait as long again.
//
// If the test binary has been started by a launcher, such as mpirun, its processes are the ranks, and each case runs on
// a split of their group. A process can do that once.
func TestBackend(t *testing.T, p Plugin) {
	allowedSizes := p.Sizes
	p.prepare(t)
	p.Short = p.Short || testing.Short()
	var call callID
	if p.Processes {
		call = nextCall(t, &p)
	}
	if thisChild != nil {
		if call == thisChild.Call {
			serveCase(t.Context(), thisChild, &p)
		}
		return
	}
	if place, err := launcher.Detect(os.Getenv); err != nil || isLaunched(place) {
		testLaunched(t, &p)
		return
	}
	if p.Processes {
		p.Kill = func() {} // the children have the real one
	}
	eachCase(t, &p, allowedSizes, func(t *testing.T, c conformance.Case, size int, opts conformance.Options) error {
		if p.Processes {
			return runInChildren(t.Context(), call, c, size, opts)
		}
		return c.Run(t.Context(), p.Open, size, opts)
	})
}

// isLaunched is false for the only task of a Slurm job, which is just how tests get onto a cluster's node. As a group of
// one it would skip most cases.
func isLaunched(place launcher.Place) bool {
	if place.Launcher == launcher.Slurm && place.Size == 1 {
		return place.MPI
	}
	return place.Launcher != ""
}

// A case that takes stuckTime to fail has most likely had a rank wait for its watchdog, even if it reports another rank's
// violation.
const stuckTime = 30 * time.Second

// eachCase runs a case at all its sizes before the next, so that the first failure is of the most basic case.
func eachCase(t *testing.T, p *Plugin, allowedSizes []int, run func(*testing.T, conformance.Case, int, conformance.Options) error) {
	stuckIn := ""
	for _, c := range conformance.Cases() {
		for _, size := range c.Sizes(allowedSizes, p.Options) {
			t.Run(fmt.Sprintf("%dranks/%s", size, c.Name), func(t *testing.T) {
				if reason := c.Skip(size, p.Options); reason != "" {
					t.Skip(reason)
				}
				if stuckIn != "" {
					t.Skipf("%s has hung, or was slow to fail", stuckIn)
				}
				opts, skipReason := p.Options, ""
				opts.OnSkip = func(reason string) {
					skipReason = reason
					if p.OnSkip != nil {
						p.OnSkip(reason)
					}
				}
				start := time.Now()
				err := run(t, c, size, opts)
				if blame.IsHang(err) || err != nil && time.Since(start) > stuckTime {
					stuckIn = t.Name()
				}
				if err != nil {
					t.Error(err)
				} else if skipReason != "" {
					t.Skip(skipReason)
				}
			})
		}
	}
}

// join opens the plugin as a rank of the launcher's job.
func (p *Plugin) join(ctx context.Context) (*collective.Group, error) {
	// Init opens by name, and a name that is taken may stand for another factory, such as that of an earlier call.
	if drivers := backend.Drivers(); functionName(drivers[p.Name].Open) != functionName(p.Open) {
		p.Name = "plugin under test"
		for n := 2; drivers[p.Name].Open != nil; n++ {
			p.Name = fmt.Sprint("plugin under test ", n)
		}
		backend.Register(p.Name, backend.Driver{Open: p.Open})
	}
	return collective.Init(ctx, collective.Config{Backend: p.Name, Strict: true})
}

func testLaunched(t *testing.T, p *Plugin) {
	g, err := p.join(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	eachCase(t, p, []int{g.Size()}, func(t *testing.T, c conformance.Case, _ int, opts conformance.Options) error {
		return c.RunIn(t.Context(), g.Backend(), opts)
	})
	if err := g.Close(); err != nil {
		t.Error(err)
	}
}

// TestAsyncOp runs every async case of package conformance on an op, as subtests.
func TestAsyncOp(t *testing.T, op conformance.AsyncOp) {
	if thisChild != nil {
		return // The parent runs these, and this process is only on its way to a call of TestBackend.
	}
	for _, c := range conformance.AsyncCases() {
		t.Run(c.Name, func(t *testing.T) {
			if err := c.Run(t.Context(), op, conformance.Options{Timeout: 10 * time.Second}); err != nil {
				t.Error(err)
			}
		})
	}
}
