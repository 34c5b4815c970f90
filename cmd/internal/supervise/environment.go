package supervise

import (
	"crypto/rand"
	"os"
	"runtime"
	"slices"
	"strconv"

	"github.com/varflow/varflow/internal/launch/launcher"
)

// environment returns the variables that all ranks of one attempt share.
func (j *Job) environment() ([]string, error) {
	address, err := launcher.FreeAddress()
	if err != nil {
		return nil, err
	}
	env := append(os.Environ(),
		"VARFLOW_SIZE="+strconv.Itoa(j.Ranks), "VARFLOW_ADDR="+address,
		"VARFLOW_SECRET="+rand.Text())
	if j.Backend != "" {
		env = append(env, "VARFLOW_BACKEND="+j.Backend)
	}
	return env, nil
}

// rankEnvironment adds a rank's own variables. The launcher's GOMAXPROCS is what the ranks share.
func (j *Job) rankEnvironment(shared []string, rank int) []string {
	cores := (runtime.GOMAXPROCS(0) + j.Ranks - 1 - rank) / j.Ranks
	return append(slices.Clip(shared), "VARFLOW_LOCAL_RANK="+strconv.Itoa(rank), "GOMAXPROCS="+strconv.Itoa(max(cores, 1)))
}

// identity returns the variables that together tell one process of a job from all others, on the whole host.
func identity(job string, rank, restarts int) []string {
	return []string{"VARFLOW_JOB=" + job, "VARFLOW_RANK=" + strconv.Itoa(rank), "VARFLOW_RESTARTS=" + strconv.Itoa(restarts)}
}
