package testutil_test

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/testutil"
	"github.com/varflow/varflow/testutil/conformance"
)

// These tests are about what go test prints, and about tests that fail. So each starts the test binary again, to run
// TestScenario as a user's test. That the scenario reaches the ranks at all shows that they get the test's own flags.
var (
	scenarioFlag = flag.String("scenario", "", "what TestScenario or BenchmarkScenario does")
	reportFlag   = flag.String("report-to", "", "the address to which the ranks of a scenario connect")
)

func TestScenario(t *testing.T) {
	if *scenarioFlag == "" {
		t.Skip("other tests run this one")
	}
	scenarios[*scenarioFlag](t)
}

func scenarioCommand(t *testing.T, scenario string, args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, append([]string{"-scenario", scenario}, args...)...)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	return cmd
}

// runScenario runs the subtests that match a pattern, and returns the output and whether they have passed.
func runScenario(t *testing.T, scenario, subtests string, args ...string) (output string, passed bool) {
	out, err := scenarioCommand(t, scenario, append(args, "-test.v", "-test.run", "^TestScenario$/"+subtests)...).CombinedOutput()
	return string(out), err == nil
}

const orderCase, killCase = "2ranks/door/^order", "2ranks/door/^kill$"

func inProcesses(t *testing.T, open backend.Factory) {
	testutil.TestBackend(t, testutil.Plugin{Open: open, Sizes: []int{2}, Processes: true})
}

// hooked is tcp with something that happens on rank 1 before each Exchange, or after Close.
type hooked struct {
	backend.Backend
	beforeExchange, afterClose func()
}

func (h hooked) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	if h.beforeExchange != nil {
		h.beforeExchange()
	}
	return h.Backend.Exchange(ctx, sends, recvs)
}

func (h hooked) Close(cause error) error {
	if h.afterClose != nil {
		defer h.afterClose()
	}
	return h.Backend.Close(cause)
}

func (h hooked) open(ctx context.Context, job backend.Job) (b backend.Backend, err error) {
	if h.Backend, err = tcp.Open(ctx, job); err != nil || job.Rank != 1 {
		return h.Backend, err
	}
	return h, nil
}

func (h hooked) test(t *testing.T) { inProcesses(t, h.open) }

func refusing(name string) backend.Factory {
	return func(context.Context, backend.Job) (backend.Backend, error) { return nil, fmt.Errorf("<%s>", name) }
}

var racy int

func raceOnce() {
	var both sync.WaitGroup
	both.Go(func() { racy++ })
	racy++
	both.Wait()
}

func panicElsewhere() {
	var other sync.WaitGroup
	other.Add(1)
	go func() {
		defer other.Done()
		panic("the plugin's bug")
	}()
	other.Wait()
}

var scenarios = map[string]func(*testing.T){
	"good":            hooked{beforeExchange: func() { fmt.Print("panic: only a word, and no line") }}.test,
	"race":            hooked{beforeExchange: sync.OnceFunc(raceOnce)}.test,
	"panic":           hooked{beforeExchange: func() { panic("the plugin's bug") }}.test,
	"panic elsewhere": hooked{beforeExchange: panicElsewhere}.test,
	"panic at last":   hooked{afterClose: panicElsewhere}.test,
	"fatal error":     hooked{beforeExchange: func() { new(sync.Mutex).Unlock() }}.test,
	"exit":            hooked{beforeExchange: func() { os.Exit(0) }}.test,
	"kill": hooked{beforeExchange: func() {
		self, _ := os.FindProcess(os.Getpid())
		_ = self.Kill()
	}}.test,
	"panic in Open": func(t *testing.T) {
		inProcesses(t, func(_ context.Context, job backend.Job) (backend.Backend, error) {
			if job.Rank == 1 {
				panic("the plugin's bug")
			}
			return nil, errors.New("connection refused")
		})
	},
	"only the parent calls": func(t *testing.T) {
		if os.Getenv("HAS_RUN") == "" {
			t.Setenv("HAS_RUN", "1")
			inProcesses(t, tcp.Open)
		}
	},
	"several calls": func(t *testing.T) {
		testutil.TestBackend(t, testutil.Plugin{Sizes: []int{2}, Open: func(context.Context, backend.Job) (backend.Backend, error) {
			fmt.Println("opened in", os.Getpid())
			return nil, errors.New("<goroutines>")
		}})
		for _, name := range []string{"a", "b"} {
			inProcesses(t, refusing(name))
		}
	},
	"subtests": func(t *testing.T) {
		inProcesses(t, refusing("outer"))
		for _, name := range []string{"a", "b"} {
			t.Run("same (name)", func(t *testing.T) { inProcesses(t, refusing(name)) })
		}
	},
	"launched": func(t *testing.T) {
		for _, name := range []string{"", "", "tcp"} {
			t.Run("call", func(t *testing.T) { testutil.TestBackend(t, testutil.Plugin{Name: name, Open: refusing(t.Name())}) })
		}
	},
	"map": func(t *testing.T) {
		for name := range map[string]bool{"a": true, "b": true, "c": true} {
			fmt.Printf("testing <%s>\n", name)
			testutil.TestBackend(t, testutil.Plugin{Name: name, Open: refusing(name), Sizes: []int{2}, Processes: true})
		}
	},
	"same surroundings": func(t *testing.T) {
		require.Empty(t, os.Getenv("VARFLOW_RANK"))
		input, err := io.ReadAll(os.Stdin)
		require.NoError(t, err)
		t.Chdir("conformance")
		open := refusing(fmt.Sprintf("%v %v %v", testing.Short(), flag.Args(), input))
		testutil.TestBackend(t, testutil.Plugin{Open: open, Sizes: []int{2}, Processes: true})
	},
	"drawn seed": func(t *testing.T) {
		opts := conformance.Options{Seed: uint64(os.Getpid())}
		testutil.TestBackend(t, testutil.Plugin{Open: tcp.Open, Sizes: []int{2}, Processes: true, Options: opts})
	},
	"late Swap": func(t *testing.T) {
		inProcesses(t, func(ctx context.Context, job backend.Job) (backend.Backend, error) {
			b, err := tcp.Open(ctx, job)
			return hooked{Backend: b, afterClose: func() {
				if _, err := job.Swap(context.WithoutCancel(ctx), nil); err != nil {
					panic(err)
				}
			}}, err
		})
	},
	"hang": func(t *testing.T) {
		inProcesses(t, func(context.Context, backend.Job) (backend.Backend, error) {
			conn, err := net.Dial("tcp", *reportFlag)
			if err == nil {
				fmt.Fprintln(conn, "hanging")
				_, err = io.ReadAll(conn)
			}
			return nil, err
		})
	},
}

func TestGoodChildrenPass(t *testing.T) {
	for _, run := range [][2]string{{"good", orderCase}, {"good", killCase}, {"drawn seed", orderCase}} {
		output, passed := runScenario(t, run[0], run[1])
		assert.True(t, passed, output)
		assert.Contains(t, output, "--- PASS: TestScenario/2ranks/door/")
	}
}

func TestTheCauseOfAChildsFailureIsShown(t *testing.T) {
	for _, c := range []struct{ scenario, subtests, want string }{
		{"panic", orderCase, `no call panics\s+rank 1 .*the plugin's bug`},
		{"panic in Open", orderCase, `no call panics\s+rank 1 .*the plugin's bug`},
		{"panic elsewhere", orderCase, `rank 1 of 2 has crashed.*panic: the plugin's bug`},
		{"panic elsewhere", killCase, `rank 1 of 2 has crashed.*panic: the plugin's bug`},
		{"panic at last", orderCase, `rank 1 of 2 has crashed.*panic: the plugin's bug`},
		{"late Swap", orderCase, `called Job.Swap after its factory returned`},
		{"fatal error", orderCase, `rank 1 of 2 has crashed.*unlock of unlocked mutex`},
		{"exit", orderCase, `rank 1 of 2 has ended unexpectedly \(exit status 0\)`},
		{"kill", killCase, `rank 1 of 2 has ended unexpectedly`},
		{"only the parent calls", orderCase, `has ended before call 1 for the plugin .*tcp.Open in TestScenario`},
	} {
		output, passed := runScenario(t, c.scenario, c.subtests)
		assert.False(t, passed, c.scenario)
		assert.Regexp(t, "(?s)"+c.want, output, c.scenario)
	}
}

func TestARaceInAChildFails(t *testing.T) {
	if !race.Enabled {
		t.Skip("it needs -race")
	}
	for _, subtests := range []string{orderCase, killCase} {
		cmd := scenarioCommand(t, "race", "-test.run=^TestScenario$/"+subtests)
		cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0 exitcode=0 log_path="+t.TempDir()+"/log")
		output, err := cmd.CombinedOutput()
		assert.Error(t, err)
		assert.Regexp(t, `(?s)rank 1 of 2 has a data race.*raceOnce`, string(output))
	}
}

// refusals returns the names in angle brackets that an output has, in order.
func refusals(output string) string {
	var names []string
	for _, rest := range strings.Split(output, "<")[1:] {
		name, _, _ := strings.Cut(rest, ">")
		names = append(names, name)
	}
	return strings.Join(names, " ")
}

func TestEachCallTestsItsOwnPlugin(t *testing.T) {
	output, _ := runScenario(t, "several calls", orderCase, "-test.count=2")
	assert.Equal(t, "goroutines a b goroutines a b", refusals(output), output)
	assert.Equal(t, 4, strings.Count(output, "opened in"), "only the parent opens the plugin without Processes:\n%s", output)

	output, _ = runScenario(t, "subtests", "same/"+orderCase)
	assert.Equal(t, "a b", refusals(output), output)

	output, _ = runScenario(t, "map", orderCase)
	for _, name := range []string{"a", "b", "c"} {
		assert.Regexp(t, `(?m)^testing <`+name+`>\n[^<]*<`+name+`>`, output)
	}
}

func TestEachCallTestsItsOwnPluginUnderALauncher(t *testing.T) {
	cmd := scenarioCommand(t, "launched", "-test.run=^TestScenario$")
	cmd.Env = append(cmd.Env, "VARFLOW_RANK=0", "VARFLOW_SIZE=1", "VARFLOW_ADDR="+ranktest.FreeAddress(t))
	output, _ := cmd.CombinedOutput()
	assert.Equal(t, "TestScenario/call TestScenario/call#01 TestScenario/call#02", refusals(string(output)), "%s", output)
}

func TestAChildStartsAsItsParentDid(t *testing.T) {
	args := []string{"-test.short", "-test.run", "^TestScenario$/" + orderCase, "--", "-word"}
	output, _ := scenarioCommand(t, "same surroundings", args...).CombinedOutput()
	assert.Equal(t, "true [-word] []", refusals(string(output)), "%s", output)
}

func TestChildrenEndWithTheirParent(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	deadline := time.Now().Add(30 * time.Second) // The children's watchdog would end them after a minute.
	require.NoError(t, listener.SetDeadline(deadline))

	parent := scenarioCommand(t, "hang", "-test.run=^TestScenario$/"+orderCase, "-report-to", listener.Addr().String())
	parent.Env = append(parent.Env, "TMPDIR="+t.TempDir())
	require.NoError(t, parent.Start())
	var ranks []*bufio.Reader
	for range 2 {
		conn, err := listener.Accept()
		require.NoError(t, err)
		defer func() { _ = conn.Close() }()
		require.NoError(t, conn.SetDeadline(deadline))
		rank := bufio.NewReader(conn)
		_, err = rank.ReadString('\n')
		require.NoError(t, err)
		ranks = append(ranks, rank)
	}
	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	for _, rank := range ranks {
		_, err := rank.ReadByte()
		require.Error(t, err)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	}
}
