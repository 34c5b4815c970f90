package elastic

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/launch/hvdenv"
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/internal/launch/setting"
	"github.com/varflow/varflow/tensor"
)

// Config sets [Run] up. Only State is needed. A field that is left empty is taken from the environment variable named
// beside it, which varflow run --min-ranks sets.
type Config struct {
	// State is what all ranks hold alike, such as the result of horovod.State. The job starts from rank 0's, or from a
	// checkpoint. Any process may become rank 0, so each should initialize its own. While Run is under way, only the ops
	// of a [View.Commit] may write it. Its tensors may be on the host or on devices, and differently in each process.
	State map[string]*tensor.Tensor

	// Rendezvous (VARFLOW_RENDEZVOUS) is the URL at which the job's processes find each other: a folder, or one of a
	// driver such as elastic/etcd. It serves one job. With none, Run has one view, on the group of collective.Init.
	Rendezvous string

	// JoinOnly (VARFLOW_JOIN_ONLY) makes it an error if no job has begun at the rendezvous. If that has been deleted or
	// mistyped, the process would otherwise begin a second job beside the one that it was meant for.
	JoinOnly bool

	// MinRanks (VARFLOW_MIN_RANKS) is the least size of a view, and 0 means 1. MaxRanks (VARFLOW_MAX_RANKS) is the
	// greatest, and 0 means no limit. Further processes wait as spares. One that joins a running job takes the job's limits.
	MinRanks, MaxRanks int

	// RegroupTimeout (VARFLOW_REGROUP_TIMEOUT) is how long a process waits for a view that works, as when there are too
	// few ranks. 0 means 5 minutes.
	RegroupTimeout time.Duration

	// LeaveTimeout (VARFLOW_LEAVE_TIMEOUT) is how long a rank whose context has ended waits for the end of a step. Then it
	// leaves in the middle of one, which is taken again. 0 means 10 s. To save or hand over the state takes longer.
	LeaveTimeout time.Duration

	// StepAttempts (VARFLOW_STEP_ATTEMPTS) is how many views in a row may break at one step before the job fails. It also
	// fails if two have, and one rank would go on alone. 0 means 3, and a negative value no limit of either kind.
	StepAttempts int

	// CheckpointDir is a folder that all ranks share, from which the job goes on when no rank holds its state. A checkpoint
	// is written in the background after every CheckpointEvery steps, and also when the job finishes or its last rank leaves.
	// KeepCheckpoints of them are kept. 0 means 1,000 steps, and 2 checkpoints. "" means that none is written or read.
	CheckpointDir                    string
	CheckpointEvery, KeepCheckpoints int

	// Group sets up the group of each view. With a rendezvous, its Addr, Strict and StartTimeout play no part, and a
	// PeerTimeout of 0 means 5 s on every back end.
	Group collective.Config

	// Session sets up the session of each view. Its Logger also hears of regroups, and its StallTimeout also bounds the
	// wait for a rank that lives and does not vote.
	Session horovod.Config
}

const (
	defaultRegroupTimeout  = 5 * time.Minute
	defaultLeaveTimeout    = 10 * time.Second
	defaultStepAttempts    = 3
	defaultCheckpointEvery = 1000
	defaultKeepCheckpoints = 2
)

// withDefaults leaves MinRanks at 0 unless it has been given, since other processes may have been.
func (c Config) withDefaults() (Config, error) {
	c.Rendezvous = strings.TrimSpace(cmp.Or(c.Rendezvous, os.Getenv("VARFLOW_RENDEZVOUS")))
	err := errors.Join(
		setting.Fill(&c.MinRanks, "VARFLOW_MIN_RANKS", parseNumber),
		setting.Fill(&c.MaxRanks, "VARFLOW_MAX_RANKS", parseNumber),
		setting.Fill(&c.RegroupTimeout, "VARFLOW_REGROUP_TIMEOUT", setting.Duration),
		setting.Fill(&c.LeaveTimeout, "VARFLOW_LEAVE_TIMEOUT", setting.Duration),
		setting.Fill(&c.StepAttempts, "VARFLOW_STEP_ATTEMPTS", parseNumber),
		setting.Fill(&c.JoinOnly, "VARFLOW_JOIN_ONLY", setting.Bool),
		hvdenv.FillStallLimits(&c.Session.StallWarning, &c.Session.StallTimeout),
		hvdenv.FillFusionThreshold(&c.Session.FusionThreshold))
	if err != nil {
		return c, err
	}
	c.RegroupTimeout = cmp.Or(c.RegroupTimeout, defaultRegroupTimeout)
	c.LeaveTimeout = cmp.Or(c.LeaveTimeout, defaultLeaveTimeout)
	c.StepAttempts = cmp.Or(c.StepAttempts, defaultStepAttempts)
	c.CheckpointEvery = cmp.Or(c.CheckpointEvery, defaultCheckpointEvery)
	c.KeepCheckpoints = cmp.Or(c.KeepCheckpoints, defaultKeepCheckpoints)
	return c, c.check()
}

func (c *Config) check() error {
	switch {
	case min(c.MinRanks, c.MaxRanks) < 0 || max(c.MinRanks, c.MaxRanks) > launcher.MaxRanks:
		return fmt.Errorf("MinRanks is %d and MaxRanks %d: want 0 to %d", c.MinRanks, c.MaxRanks, launcher.MaxRanks)
	case c.MaxRanks > 0 && c.MinRanks > c.MaxRanks:
		return fmt.Errorf("MinRanks (VARFLOW_MIN_RANKS) is %d, which is more than MaxRanks (VARFLOW_MAX_RANKS), %d", c.MinRanks, c.MaxRanks)
	case c.JoinOnly && c.Rendezvous == "":
		return errors.New("JoinOnly (VARFLOW_JOIN_ONLY) needs a Rendezvous (VARFLOW_RENDEZVOUS)")
	case c.RegroupTimeout < 0 || c.LeaveTimeout < 0:
		return fmt.Errorf("RegroupTimeout is %v and LeaveTimeout %v: neither may be negative", c.RegroupTimeout, c.LeaveTimeout)
	case c.CheckpointEvery < 0 || c.KeepCheckpoints < 0:
		return fmt.Errorf("CheckpointEvery is %d and KeepCheckpoints %d: neither may be negative", c.CheckpointEvery, c.KeepCheckpoints)
	}
	return nil
}

func parseNumber(text string) (int, error) {
	number, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		return 0, errors.New("want a whole number")
	}
	return number, nil
}
