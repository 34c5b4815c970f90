package launcher

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/varflow/varflow/internal/launch/meetplan"
)

// Slurm sets SLURM_PROCID for the tasks that srun starts, which are a step, but also for a batch script and for the shell
// of an allocation. SLURM_NTASKS counts the tasks that were asked for, whether or not they were started.
var slurmVariables = variables{Slurm, "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"}

const (
	// interactiveStep is the id of the step in which salloc runs its shell.
	interactiveStep = "4294967290"
	// slurmNamespace is followed by the job and step in the PMIx namespace of srun.
	slurmNamespace = "slurm.pmix."
)

// ErrNotInStep is the obstacle of a process that a batch script has started by itself, in a job that is meant for more.
var ErrNotInStep = errors.New("this process is in a Slurm job, but not in one of its steps: start it with srun, or with srun -n1 to run alone")

func slurm(env *environment) Place {
	switch {
	case !env.has(slurmVariables.rank):
		return Place{}
	case !env.has("SLURM_STEP_NODELIST") || taskIsBatchScript(env):
		return slurmBatch(env)
	case inShellOfLargerJob(env):
		return Place{}
	}
	v := slurmVariables
	v.size = stepSizeVariable(env)
	p := v.read(env)
	p.MPI = env.has("PMIX_RANK") && !isAnotherStep(env, strings.TrimPrefix(env.text("PMIX_NAMESPACE"), slurmNamespace))
	p.meetInStep(env)
	return p
}

// inShellOfLargerJob finds the shell of salloc or srun --pty, whose variables count tasks that do not exist.
func inShellOfLargerJob(env *environment) bool {
	return slurmJobTasks(env) > 1 && (env.text("SLURM_STEP_ID") == interactiveStep || taskIsTerminalShell(env))
}

// slurmJobTasks is at most the number of tasks that srun would start.
func slurmJobTasks(env *environment) int {
	if env.has(slurmVariables.size) {
		return env.count(slurmVariables.size)
	}
	return env.count("SLURM_JOB_NUM_NODES")
}

// slurmBatch is for a process in no step. That may also be a task in a container that has been given only a few of Slurm's
// variables, and that can meet the others at VARFLOW_ADDR. It lacks SLURM_TASK_PID, which a batch script has.
func slurmBatch(env *environment) Place {
	if env.has(slurmVariables.size) || env.count(slurmVariables.rank) > 0 {
		p := slurmVariables.read(env)
		if p.Size == 1 && env.count("SLURM_HET_SIZE") > 1 {
			p.Warning = "this process is a group of one: start it with srun to use all components of its Slurm job"
		}
		if p.Size > 1 && p.Rank == 0 && env.has("SLURM_TASK_PID") && env.has("SLURM_JOB_NODELIST") {
			p.Obstacle = ErrNotInStep
		}
		return p
	}
	if tasks := max(env.count("SLURM_JOB_NUM_NODES"), env.count("SLURM_NTASKS_PER_NODE")); tasks > 1 {
		return Place{Launcher: Slurm, Size: tasks, LocalRank: -1, Obstacle: ErrNotInStep}
	}
	return Place{}
}

func stepSizeVariable(env *environment) string {
	if env.has("SLURM_STEP_NUM_TASKS") {
		return "SLURM_STEP_NUM_TASKS"
	}
	return slurmVariables.size
}

// unusedSlurmTasks returns the warning for a group of one in the shell of an allocation.
func unusedSlurmTasks(env *environment) string {
	tasks := slurmJobTasks(env)
	if tasks <= 1 {
		return ""
	}
	return fmt.Sprintf("this process is a group of one: start it with srun to use the %d tasks of its Slurm job", tasks)
}

func stepName(env *environment) string {
	return env.text("SLURM_JOB_ID") + "." + env.text("SLURM_STEP_ID")
}

var stepNamePattern = regexp.MustCompile(`^\d+\.\d+$`)

// isAnotherStep tells whether name is that of a step, but not of this process's. A job or step that is started from within
// a step inherits its variables. The components of a heterogeneous job differ in their ids, so nothing is known of those.
func isAnotherStep(env *environment, name string) bool {
	if !stepNamePattern.MatchString(name) || !env.has("SLURM_JOB_ID") || env.has("SLURM_HET_SIZE") {
		return false
	}
	return name != stepName(env)
}

// pmiIsOfAnotherStep also compares the sizes, because srun may keep a PMI_JOBID that it has inherited.
func pmiIsOfAnotherStep(env *environment) bool {
	if !isAnotherStep(env, env.text("PMI_JOBID")) {
		return false
	}
	return taskIsBatchScript(env) || env.count(mpichVariables.size) != env.count(stepSizeVariable(env))
}

// meetInStep has the ranks meet on the step's first node. Nothing tells them where rank 0 is, which is elsewhere under
// srun -m arbitrary and in some heterogeneous jobs. So the hub is the first task of that node.
func (p *Place) meetInStep(env *environment) {
	p.Job = stepName(env)
	first, err := firstHost(env.text("SLURM_STEP_NODELIST"))
	if err != nil {
		env.fail(err)
		return
	}
	if env.count("SLURM_STEP_NUM_NODES") == 1 {
		p.meetAt(loopback, portOf(p.Job))
		return
	}
	p.meetAt(first, portOf(p.Job))
	p.slurmNode, p.ownSlurmNode = first, env.text("SLURMD_NODENAME")
	switch {
	case p.ownSlurmNode == "" || !env.has("SLURM_LOCALID"):
		p.Plan.Role = meetplan.ByRank
	case p.ownSlurmNode == first && env.count("SLURM_LOCALID") == 0:
		p.Plan.Role = meetplan.Hub
	default:
		p.Plan.Role = meetplan.Guest
	}
}

var (
	hostPattern  = regexp.MustCompile(`^(?:[\w.-]|\[\d+(?:[,-]\d+)*\])+(?:,|$)`)
	rangePattern = regexp.MustCompile(`\[(\d+)[^\]]*\]`)
)

// firstHost expands the first name of a list in Slurm's notation, such as n[01-04,07],m5.
func firstHost(list string) (string, error) {
	first := strings.TrimSuffix(hostPattern.FindString(list), ",")
	if first == "" {
		return "", fmt.Errorf("SLURM_STEP_NODELIST is %q: want a list of hosts", list)
	}
	return rangePattern.ReplaceAllString(first, "$1"), nil
}
