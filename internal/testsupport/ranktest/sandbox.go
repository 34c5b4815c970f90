package ranktest

import (
	_ "embed" // for the scripts
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/emulator"
)

var (
	//go:embed sandbox.sh
	sandboxScript string
	//go:embed slurm.sh
	slurmScript string
)

var unshare = []string{"unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"}

// Sandbox is a set of Linux namespaces with no way to any other network. Nothing in it changes the host, and all its
// processes end with the test, even if that is killed.
type Sandbox struct {
	owner *Process
	env   []string
}

// NewSandbox runs a shell script in a new sandbox, where it can call the function add_host of sandbox.sh. The variables
// in env apply to the script and to all later commands. The test is skipped without root or one of the programs, unless
// VARFLOW_TEST_CLUSTER is set.
func NewSandbox(t *testing.T, script string, env []string, programs ...string) *Sandbox {
	t.Helper()
	if err := checkSandbox(programs); err != nil {
		require.Empty(t, os.Getenv("VARFLOW_TEST_CLUSTER"), err)
		t.Skip(err)
	}
	// The first process of a PID namespace takes all the others with it, and this one ends with its input.
	const ready = "the sandbox is ready"
	script = sandboxScript + script + "\necho " + ready + "\nread -r _"
	owner := Start(t, "", env, slices.Concat(unshare, []string{"sh", "-c", script})...)
	t.Cleanup(func() { _ = owner.Stdin.Close() })
	owner.Expect(ready)
	return &Sandbox{owner, env}
}

func checkSandbox(programs []string) error {
	for _, program := range slices.Concat([]string{"unshare", "nsenter", "ip"}, programs) {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("this test needs %s: %w", program, err)
		}
	}
	trial := exec.Command(unshare[0], slices.Concat(unshare[1:], []string{"true"})...)
	if output, err := trial.CombinedOutput(); err != nil {
		return fmt.Errorf("this test needs root, to make namespaces: %w: %s", err, output)
	}
	return nil
}

// NewSlurm returns the login node of the Slurm that slurm.sh describes.
func NewSlurm(t *testing.T, env ...string) *Sandbox {
	emulator.Skip(t, "the user namespace forbids setgroups, without which slurmd does not start")
	t.Helper()
	env = slices.Concat(env, []string{"SLURM_CONF=/run/slurm/slurm.conf"})
	return NewSandbox(t, slurmScript, env, "munged", "slurmctld", "slurmd", "srun")
}

// Start is the function [Start] for a shell command in the sandbox. There $SELF is the test binary, and the working
// directory is a new one.
func (s *Sandbox) Start(t *testing.T, role string, env []string, command string) *Process {
	t.Helper()
	env = slices.Concat(s.env, []string{"SELF=" + Self(t)}, env)
	return Start(t, role, env, "nsenter", fmt.Sprint("--target=", s.owner.Pid), "--net", "--mount", "--uts",
		fmt.Sprintf("--pid=/proc/%d/ns/pid_for_children", s.owner.Pid), "sh", "-ec", `cd "$(mktemp -d -p /run)"; `+command)
}
