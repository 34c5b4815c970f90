package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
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
	// OutputTimeout is how long either output may go unread before some of it is dropped. 0 means for ever.
	OutputTimeout time.Duration
	// MinRanks, unless it is nil, makes the job elastic. MaxRestarts then counts the replacements of single processes.
	MinRanks *int
	// These take the place of VARFLOW_STATUS_DIR and VARFLOW_FLIGHT_DIR.
	StatusFolder, FlightFolder string
}

// Failure is the end of a job that did not succeed. Run has reported it already, since printing it could block for ever.
type Failure struct {
	// Status is the exit status for the launcher.
	Status int
	text   string
	final  bool // a restart would not help, or is not wanted
}

func (f *Failure) Error() string { return f.text }

// launcherFailure is for trouble that is no rank's doing.
func launcherFailure(err error) *Failure {
	return &Failure{Status: 1, text: err.Error(), final: true}
}

// maxRanks is far more than one host can usefully run.
const maxRanks = 1024

func (j *Job) check() error {
	// Other spellings are left to the ranks, since only they know the names of their plugins.
	backend := strings.TrimSpace(j.Backend)
	switch {
	case j.Ranks < 1 || j.Ranks > maxRanks:
		return fmt.Errorf("-n is %d: want 1 to %d ranks", j.Ranks, maxRanks)
	case j.MinRanks != nil && (*j.MinRanks < 1 || *j.MinRanks > j.Ranks):
		return fmt.Errorf("--min-ranks is %d: want 1 to %d, which is -n", *j.MinRanks, j.Ranks)
	case len(j.Command) == 0:
		return errors.New("no program: varflow run -n RANKS -- PROGRAM [ARGS...]")
	case j.MaxRestarts < 0 || j.Grace < 0:
		return errors.New("--max-restarts and --grace cannot be negative")
	case backend == "mpi" || backend == "local":
		return fmt.Errorf("the %s back end cannot join these processes: use shm or tcp, or mpirun for MPI", backend)
	}
	return nil
}

// Run runs the job, again after a failure if it may. It handles this process's signals meanwhile.
// Its error is a *[Failure], unless the job's own settings are wrong.
func (j *Job) Run() error {
	if err := j.check(); err != nil {
		return err
	}
	signals := catchSignals()
	defer signal.Stop(signals)
	out := newOutput(j.Stdout, j.Stderr, cmp.Or(j.OutputTimeout, endlessPatience))

	failure := j.runWithRestarts(out, signals)
	if failure != nil {
		out.say("%v", failure)
	}
	if lost := out.close(signals); failure == nil {
		failure = lost
	}
	if failure == nil {
		return nil
	}
	return failure
}

func (j *Job) runWithRestarts(out *output, signals <-chan os.Signal) *Failure {
	for restarts := 0; ; restarts++ {
		failure := j.attempt(restarts, out, signals)
		if failure == nil || failure.final || restarts == j.MaxRestarts {
			return failure
		}
		out.say("%v; restart %d of %d", failure, restarts+1, j.MaxRestarts)
	}
}
