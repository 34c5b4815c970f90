package launch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// Job is a program to run as several ranks.
type Job struct {
	Command        []string
	Ranks          int
	Backend        string
	MaxRestarts    int
	Grace          time.Duration
	Stdout, Stderr io.Writer
}

// Failure is the end of a job that did not succeed.
type Failure struct {
	// Status is the exit status for the launcher.
	Status int
	text   string
	final  bool // a restart would not help, or is not wanted
}

func (f *Failure) Error() string { return f.text }

// maxRanks is far more than one host can usefully run.
const maxRanks = 1024

func (j *Job) check() error {
	switch {
	case j.Ranks < 1 || j.Ranks > maxRanks:
		return fmt.Errorf("-n is %d: want 1 to %d ranks", j.Ranks, maxRanks)
	case len(j.Command) == 0:
		return errors.New("no program: varflow run -n RANKS -- PROGRAM [ARGS...]")
	case j.MaxRestarts < 0 || j.Grace < 0:
		return errors.New("--max-restarts and --grace cannot be negative")
	case j.Backend == "mpi" || j.Backend == "local":
		return fmt.Errorf("the %s back end cannot join these processes: use shm or tcp, or mpirun for MPI", j.Backend)
	}
	return nil
}

// Run runs the job, again after a failure if it may. A signal is passed on to the ranks, and a second one kills them.
func (j *Job) Run(signals <-chan os.Signal) error {
	if err := j.check(); err != nil {
		return err
	}
	for restarts := 0; ; restarts++ {
		err := j.attempt(restarts, signals)
		if failure, ok := errors.AsType[*Failure](err); !ok || failure.final || restarts == j.MaxRestarts {
			return err
		}
		fmt.Fprintf(j.Stderr, "varflow: %v; restart %d of %d\n", err, restarts+1, j.MaxRestarts)
	}
}
