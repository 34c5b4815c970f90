package launcher

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math"
	"net"
	"regexp"
	"strconv"
	"strings"
)

// The launchers.
const (
	Varflow    = "varflow run"
	Torchrun   = "torchrun"
	OpenMPI    = "Open MPI"
	MPICH      = "MPICH"
	Kubernetes = "Kubernetes"
	Slurm      = "Slurm"
)

// MaxRanks bounds the size of a job.
const MaxRanks = 1 << 16

// DefaultPort is that of a meeting point that is given without one.
const DefaultPort = 29517

// Place is a process's place in its job.
type Place struct {
	// Launcher is "" if there is none.
	Launcher   string
	Rank, Size int
	// LocalRank is -1 if the launcher does not tell.
	LocalRank int
	// Address is where the ranks meet, or "" if the launcher does not tell.
	Address string
	// Job tells jobs apart, as far as the launcher does.
	Job string
	// MPI says that the launcher has prepared for MPI.
	MPI bool
}

// launchers nest, so they are listed from the innermost out.
var launchers = []struct{ name, rank, size, localRank string }{
	{Varflow, "VARFLOW_RANK", "VARFLOW_SIZE", "VARFLOW_LOCAL_RANK"},
	{Torchrun, "RANK", "WORLD_SIZE", "LOCAL_RANK"},
	{OpenMPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
	{MPICH, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
	{Kubernetes, "JOB_COMPLETION_INDEX", "VARFLOW_SIZE", ""},
	{Slurm, "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"},
}

// Detect reads the environment through getenv.
func Detect(getenv func(string) string) (Place, error) {
	for _, l := range launchers {
		if getenv(l.rank) == "" {
			continue
		}
		if getenv(l.size) == "" {
			return Place{}, fmt.Errorf("%s is set, as by %s, but %s is not: set it to the number of ranks", l.rank, l.name, l.size)
		}
		var errs []error
		number := func(name string, low, high int) int {
			n, err := strconv.Atoi(getenv(name))
			if err != nil || n < low || n > high {
				errs = append(errs, fmt.Errorf("%s is %q: want a number from %d to %d", name, getenv(name), low, high))
			}
			return n
		}
		p := Place{Launcher: l.name, Size: number(l.size, 1, MaxRanks), LocalRank: -1}
		if p.Rank = number(l.rank, 0, p.Size-1); l.localRank != "" && getenv(l.localRank) != "" {
			p.LocalRank = number(l.localRank, 0, p.Size-1)
		}
		errs = append(errs, p.locate(getenv, number))
		return p, cmp.Or(errs...)
	}
	return Place{Size: 1}, nil
}

const loopback = "127.0.0.1"

// locate fills in what only some launchers tell.
func (p *Place) locate(getenv func(string) string, number func(name string, low, high int) int) (err error) {
	host, port := "", DefaultPort
	switch p.Launcher {
	case OpenMPI:
		p.MPI = true
	case Torchrun:
		// torchrun's own agent may be listening at MASTER_PORT.
		if host, p.Job = getenv("MASTER_ADDR"), getenv("TORCHELASTIC_RUN_ID"); getenv("MASTER_PORT") != "" {
			port = number("MASTER_PORT", 1, math.MaxUint16-1) + 1
		}
		if getenv("LOCAL_WORLD_SIZE") == getenv("WORLD_SIZE") {
			host = loopback
		}
	case Kubernetes:
		if job, ok := strings.CutSuffix(getenv("HOSTNAME"), "-"+strconv.Itoa(p.Rank)); ok {
			host, p.Job = job+"-0."+job, job
		}
	case MPICH, Slurm: // srun sets the variables of MPICH's launcher too, when it prepares for MPI
		p.MPI = p.Launcher == MPICH || getenv("PMIX_RANK") != ""
		if nodes := getenv("SLURM_STEP_NODELIST"); nodes != "" && getenv("MPI_LOCALRANKID") == "" {
			p.Launcher, p.Job = Slurm, getenv("SLURM_JOB_ID")+"."+getenv("SLURM_STEP_ID")
			port = 20000 + int(crc32.ChecksumIEEE([]byte(p.Job))%9000) // jobs that share a node need different ports
			if host, err = firstHost(nodes); getenv("SLURM_STEP_NUM_NODES") == "1" {
				host = loopback
			}
		}
	}
	if host != "" {
		p.Address = net.JoinHostPort(host, strconv.Itoa(port))
	}
	return err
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
