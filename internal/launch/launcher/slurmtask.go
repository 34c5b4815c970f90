package launcher

import (
	"regexp"
	"strings"
)

// In two cases Slurm's variables describe a step whose other tasks do not exist, and only the process that Slurm has
// started gives that away. Where /proc does not show it, as in a container, the variables are believed.

// shellPattern matches the command line of a shell that has been given neither a script nor -c.
var shellPattern = regexp.MustCompile(`^(?:[^\x00]*/)?(?:ba|da|z|k|c|tc|fi)?sh\x00(?:(?:-[il]+|--login|--norc|--noprofile)\x00)*$`)

// taskIsBatchScript finds a script that has been submitted from within a step, and has inherited that step's variables.
func taskIsBatchScript(env *environment) bool {
	parent := ParentOf(taskFile(env, "status"))
	if parent == "" {
		return false
	}
	title := env.file("/proc/" + parent + "/cmdline")
	return strings.HasPrefix(title, "slurmstepd: ["+env.text("SLURM_JOB_ID")+".batch")
}

// taskIsTerminalShell finds the shell of srun --pty. Only the first task has a terminal, so the others have exited.
func taskIsTerminalShell(env *environment) bool {
	return env.has("SLURM_PTY_PORT") && shellPattern.MatchString(taskFile(env, "cmdline"))
}

func taskFile(env *environment, name string) string {
	if env.count("SLURM_TASK_PID") <= 0 {
		return ""
	}
	return env.file("/proc/" + env.text("SLURM_TASK_PID") + "/" + name)
}
