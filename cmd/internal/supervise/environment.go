package supervise

import (
	"crypto/rand"
	"os"
	"runtime"
	"slices"
	"strconv"

	"github.com/varflow/varflow/internal/launcher"
)

// environment returns the variables that all ranks of one attempt share.
func (j *Job) environment(restarts int) ([]string, error) {
	address, err := launcher.FreeAddress()
	if err != nil {
		return nil, err
	}
	env := append(os.Environ(),
		"VARFLOW_SIZE="+strconv.Itoa(j.Ranks), "VARFLOW_ADDR="+address,
		"VARFLOW_SECRET="+rand.Text(), "VARFLOW_JOB="+rand.Text(), "VARFLOW_RESTARTS="+strconv.Itoa(restarts))
	if j.Backend != "" {
		env = append(env, "VARFLOW_BACKEND="+j.Backend)
	}
	return env, nil
}

// rankEnvironment adds a rank's own variables. The launcher's GOMAXPROCS is what the ranks share.
func (j *Job) rankEnvironment(shared []string, rank int) []string {
	cores := (runtime.GOMAXPROCS(0) + j.Ranks - 1 - rank) / j.Ranks
	return append(slices.Clip(shared),
		"VARFLOW_RANK="+strconv.Itoa(rank), "VARFLOW_LOCAL_RANK="+strconv.Itoa(rank), "GOMAXPROCS="+strconv.Itoa(max(cores, 1)))
}
