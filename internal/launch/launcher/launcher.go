package launcher

import (
	"fmt"
	"os"

	"github.com/varflow/varflow/internal/launch/meetplan"
)

// The launchers.
const (
	Varflow    = "varflow run"
	Torchrun   = "torchrun"
	OpenMPI    = "Open MPI"
	MPICH      = "MPICH"
	PMIx       = "PMIx"
	Horovod    = "Horovod"
	MVAPICH    = "MVAPICH"
	Flux       = "Flux"
	Kubernetes = "Kubernetes"
	Slurm      = "Slurm"
	PALS       = "PALS"
)

// MaxRanks bounds the size of a job.
const MaxRanks = 1 << 16

// Place is a process's place in its job.
type Place struct {
	// Launcher is "" if there is none.
	Launcher string
	Rank     int
	// Size is 0 if only MPI can tell it. The job then has at least MinSize ranks.
	Size, MinSize int
	// LocalRank is -1 if the launcher does not tell.
	LocalRank int
	// Address is where the ranks meet, or "" if the launcher does not tell. Plan applies only to this address's host.
	Address string
	Plan    meetplan.Plan
	// Job tells jobs apart, as far as the launcher does.
	Job string
	// MPI says that the launcher has prepared for MPI.
	MPI bool
	// Obstacle says why the launcher has started no other ranks, or is nil.
	Obstacle error
	// Warning is for a group of one whose user may expect more ranks.
	Warning string

	// variables are those that have given Rank and Size.
	variables variables
	// slurmNode is the host of Address if that is the name of a Slurm node, and ownSlurmNode is this process's.
	slurmNode, ownSlurmNode string
}

// A detector returns a Place with no Launcher if its launcher has not started this process.
type detector func(*environment) Place

// detectors are listed from the innermost launcher out, since a process inherits the variables of all that surround it.
var detectors = []detector{
	varflowVariables.read, torchrun, openMPI, mpich, mpichByPort, pmix,
	unlessCopied(horovod), unlessCopied(mvapich), unlessCopied(fluxVariables.read),
	kubernetes, slurm, pals,
}

// variables are those in which a launcher gives a process its place.
type variables struct{ launcher, rank, size, localRank string }

var (
	varflowVariables = variables{Varflow, "VARFLOW_RANK", "VARFLOW_SIZE", "VARFLOW_LOCAL_RANK"}
	fluxVariables    = variables{Flux, "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID"}
)

// read is a detector.
func (v variables) read(env *environment) Place {
	if !env.has(v.rank) {
		return Place{}
	}
	if !env.has(v.size) {
		env.fail(fmt.Errorf("%s is set, as by %s, but %s is not: set it to the number of ranks", v.rank, v.launcher, v.size))
	}
	p := Place{Launcher: v.launcher, LocalRank: -1, variables: v}
	p.Size = env.number(v.size, 1, MaxRanks)
	p.Rank = env.number(v.rank, 0, p.Size-1)
	if env.has(v.localRank) {
		p.LocalRank = env.number(v.localRank, 0, p.Size-1)
	}
	return p
}

// Detect reads the environment through getenv. Under Kubernetes and Slurm it also reads a few local files.
func Detect(getenv func(string) string) (Place, error) {
	return detect(&environment{getenv: getenv, readFile: os.ReadFile})
}

func detect(env *environment) (Place, error) {
	for i, detect := range detectors {
		p := detect(env)
		if env.err != nil {
			return Place{}, env.err
		}
		if p.Launcher == "" {
			continue
		}
		if p.Size == 1 && p.Warning == "" {
			p.Warning = hiddenJob(env, p, detectors[i+1:])
		}
		return p, nil
	}
	if err := checkSizesWithoutRanks(env); err != nil {
		return Place{}, err
	}
	return Place{Size: 1, Warning: unusedSlurmTasks(env)}, nil
}

// hiddenJob returns the warning for a job of one rank whose process is also one of several. The variables of that job may
// be an image's defaults, or be inherited from the program that has submitted the larger one.
func hiddenJob(env *environment, alone Place, outer []detector) string {
	for _, detect := range outer {
		if hidden := env.peek(detect); max(hidden.Size, hidden.MinSize) > 1 && hidden.Obstacle == nil {
			return fmt.Sprintf("%s is 1, so this process is a group of one: unset it and %s to join the other ranks of %s",
				alone.variables.size, alone.variables.rank, hidden.Launcher)
		}
	}
	return ""
}

// unlessCopied is for a launcher that often gives no meeting point. Scripts also fill its variables in from those of
// Kubernetes or Slurm, which do. If they describe the same place, the outer launcher is therefore the one to follow.
func unlessCopied(inner detector) detector {
	return func(env *environment) Place {
		p := inner(env)
		if p.Launcher == "" {
			return p
		}
		outer := env.peek(kubernetes, slurm)
		if outer.Launcher != "" && outer.Rank == p.Rank && outer.Size == p.Size && outer.Obstacle == nil {
			return outer
		}
		return p
	}
}

// checkSizesWithoutRanks keeps the processes of a job that has lost its ranks' numbers from each training alone.
func checkSizesWithoutRanks(env *environment) error {
	if env.has(varflowVariables.size) {
		env.number(varflowVariables.size, 1, MaxRanks) // Other programs may have their own uses for the other names.
	}
	for _, v := range []variables{
		varflowVariables, torchrunVariables, openMPIVariables, mpichVariables, horovodVariables, mvapichVariables, fluxVariables,
	} {
		if size := env.count(v.size); size > 1 && !env.has(v.rank) {
			env.fail(fmt.Errorf("%s is %d, but %s is not set: set it to this process's rank, or unset %[1]s to run alone", v.size, size, v.rank))
		}
	}
	return env.err
}
