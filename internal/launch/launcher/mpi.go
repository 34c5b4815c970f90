package launcher

import (
	"os"
	"strings"
)

var (
	openMPIVariables = variables{OpenMPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"}
	mpichVariables   = variables{MPICH, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"}
	mvapichVariables = variables{MVAPICH, "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"}
)

func openMPI(env *environment) Place { return openMPIVariables.readMPI(env) }

func mvapich(env *environment) Place { return mvapichVariables.readMPI(env) }

// HasOwnPMI tells whether the process has variables of PMI that describe its own job, and not some other step of Slurm.
func HasOwnPMI(getenv func(string) string) bool {
	return hasOwnPMI(&environment{getenv: getenv, readFile: os.ReadFile})
}

func hasOwnPMI(env *environment) bool {
	isOfShell := env.text("PMI_JOBID") == stepName(env) && inShellOfLargerJob(env)
	if pmiMayBeSruns(env) && (isOfShell || pmiIsOfAnotherStep(env)) {
		return false
	}
	return env.has(mpichVariables.rank)
}

// pmiMayBeSruns relies on MPI_LOCALRANKID, which MPICH's own launcher sets and srun does not.
func pmiMayBeSruns(env *environment) bool { return !env.has(mpichVariables.localRank) }

// mpich is any launcher that speaks PMI, as srun can.
func mpich(env *environment) Place {
	if !hasOwnPMI(env) {
		return Place{}
	}
	p := mpichVariables.readMPI(env)
	if pmiMayBeSruns(env) && env.has("SLURM_STEP_NODELIST") {
		p.Launcher = Slurm
		p.meetInStep(env)
	}
	return p
}

// mpichByPort is MPICH's launcher with -pmi-port.
func mpichByPort(env *environment) Place {
	if !env.has("PMI_PORT") {
		return Place{}
	}
	p := variables{MPICH, "PMI_ID", "", "MPI_LOCALRANKID"}.readWithoutSize(env)
	p.MinSize = max(p.MinSize, env.count("MPI_LOCALNRANKS"))
	return p
}

// pmix is a launcher such as prterun. srun speaks PMIx too, but tells more in its own variables.
func pmix(env *environment) Place {
	namespace := env.text("PMIX_NAMESPACE")
	if strings.HasPrefix(namespace, slurmNamespace) && env.has("SLURM_PROCID") {
		return Place{}
	}
	if namespace == "" && env.has("SLURM_STEP_NODELIST") {
		return Place{}
	}
	return variables{launcher: PMIx, rank: "PMIX_RANK"}.readWithoutSize(env)
}

// pals is the launcher of HPE Cray systems, where it sets no variables of PMI or PMIx.
func pals(env *environment) Place {
	return variables{PALS, "PALS_RANKID", "", "PALS_LOCAL_RANKID"}.readWithoutSize(env)
}

func (v variables) readMPI(env *environment) Place {
	p := v.read(env)
	p.MPI = true
	return p
}

// readWithoutSize is for a launcher that tells the job's size only to MPI. The user may tell it instead.
func (v variables) readWithoutSize(env *environment) Place {
	if !env.has(v.rank) {
		return Place{}
	}
	if env.has(varflowVariables.size) {
		v.size = varflowVariables.size
		return v.readMPI(env)
	}
	p := Place{Launcher: v.launcher, LocalRank: -1, MPI: true}
	p.Rank = env.number(v.rank, 0, MaxRanks-1)
	p.MinSize = p.Rank + 1
	if env.has(v.localRank) {
		p.LocalRank = env.number(v.localRank, 0, MaxRanks-1)
	}
	return p
}
