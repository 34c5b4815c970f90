package ranktest

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/internal/testsupport/emulator"
)

const roleVariable = "RANKTEST_ROLE"

// limit ends a process that hangs. A -timeout above go test's default raises it in proportion, for a long run.
func limit() time.Duration {
	timeout, _ := time.ParseDuration(flag.Lookup("test.timeout").Value.String())
	return max(3*time.Minute, timeout*3/10)
}

// Role returns what this process was started to do, or "" if it is the test itself.
func Role() string { return os.Getenv(roleVariable) }

// Process is a running command, whose two outputs are read as one.
type Process struct {
	*os.Process
	t      testing.TB
	cmd    *exec.Cmd
	Stdin  io.WriteCloser
	lines  *bufio.Scanner
	output strings.Builder
}

// Self is the path of the test binary.
func Self(t testing.TB) string {
	self, err := os.Executable()
	require.NoError(t, err)
	return self
}

// Start runs a command with a role and more variables. It is stopped when the test ends.
func Start(t testing.TB, role string, env []string, command ...string) *Process {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), limit())
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that a launcher stops its ranks
	cmd.Env, cmd.WaitDelay = slices.Concat(os.Environ(), []string{roleVariable + "=" + role, "GORACE=atexit_sleep_ms=0"}, env), 5*time.Second
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	context.AfterFunc(ctx, func() { _ = stdout.Close() })
	t.Cleanup(func() {
		cancel()
		_ = cmd.Wait()
	})
	return &Process{Process: cmd.Process, t: t, cmd: cmd, Stdin: stdin, lines: bufio.NewScanner(stdout)}
}

// Expect reads up to a line that holds text, and returns it.
func (p *Process) Expect(text string) string {
	p.t.Helper()
	for p.next() {
		if strings.Contains(p.lines.Text(), text) {
			return p.lines.Text()
		}
	}
	require.Failf(p.t, "a line is missing", "no %q in:\n%s", text, &p.output)
	return ""
}

func (p *Process) next() bool {
	if !p.lines.Scan() {
		return false
	}
	p.output.WriteString(p.lines.Text() + "\n")
	return true
}

// Finish waits for the end, and returns all the output and the exit status, which is -1 after a signal.
func (p *Process) Finish() (output string, status int) {
	for more := true; more; {
		more = p.next()
	}
	_ = p.cmd.Wait()
	return p.output.String(), p.cmd.ProcessState.ExitCode()
}

// Succeed is Finish for a process that must end well.
func (p *Process) Succeed() string {
	p.t.Helper()
	output, status := p.Finish()
	require.Zero(p.t, status, output)
	return output
}

// FreeAddress returns a port on loopback at which nothing listens, and which no test beside this one is given.
func FreeAddress(t testing.TB) string {
	address, err := launcher.FreeAddress()
	require.NoError(t, err)
	return address
}

// Place returns the variables that make a process one rank of a job.
func Place(rank, size int, address string, more ...string) []string {
	return append([]string{fmt.Sprint("VARFLOW_RANK=", rank), fmt.Sprint("VARFLOW_SIZE=", size), "VARFLOW_ADDR=" + address}, more...)
}

// launchers keep both MPIs on this host and on loopback.
var launchers = map[string][]string{
	"Open MPI": {
		"mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,vader",
		"--mca", "oob_tcp_if_include", "lo", "-n",
	},
	"MPICH": {"mpiexec.mpich", "-launcher", "fork", "-iface", "lo", "-genv", "UCX_TLS", "self,sm", "-n"},
}

// EachMPI runs a subtest for each family of MPI. mpirun gives the command that starts n copies of the test binary.
// A family that is not installed is skipped, unless VARFLOW_TEST_MPI is set.
func EachMPI(t *testing.T, test func(t *testing.T, name string, mpirun func(n int, args ...string) []string)) {
	for name, command := range launchers {
		t.Run(name, func(t *testing.T) {
			needLauncher(t, name)
			test(t, name, func(n int, args ...string) []string {
				return slices.Concat(command[:1], ownSessionFolder(t, name), command[1:], []string{strconv.Itoa(n), Self(t)}, args)
			})
		})
	}
}

// ownSessionFolder returns a launcher's flags for a folder of its own. Open MPI 4 has one for all of a user's jobs, and
// can fail to start while another job removes it.
func ownSessionFolder(t *testing.T, name string) []string {
	if name != "Open MPI" {
		return nil
	}
	return []string{"--mca", "orte_tmpdir_base", t.TempDir()}
}

// NeedMPI skips a test unless both families of MPI are installed, or fails it if VARFLOW_TEST_MPI is set.
func NeedMPI(t *testing.T) {
	for name := range launchers {
		needLauncher(t, name)
	}
}

func needLauncher(t *testing.T, name string) {
	emulator.Skip(t, "the MPI libraries are for another processor")
	if _, err := exec.LookPath(launchers[name][0]); err != nil {
		require.Empty(t, os.Getenv("VARFLOW_TEST_MPI"), err)
		t.Skipf("%s is not installed under its Debian name: %v", name, err)
	}
}
