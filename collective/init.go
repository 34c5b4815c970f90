package collective

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	_ "github.com/varflow/varflow/collective/shm" // registers itself
	"github.com/varflow/varflow/internal/base/shortage"
	"github.com/varflow/varflow/internal/comm/rankreport"
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/tensor"
)

// Init joins the job that this process was launched in: by varflow run, mpirun, srun, torchrun or as a Kubernetes
// indexed Job. It returns when all ranks have joined. With no launcher it returns a group of one.
//
// A process calls it once, and closes the group before it exits.
func Init(ctx context.Context, cfg Config) (*Group, error) {
	if err := recording.Forbid(ctx, "collective.Init"); err != nil {
		return nil, err
	}
	g, err := join(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("collective: %w", err)
	}
	return g, nil
}

// Available tells whether a back end is linked in and can be used on this machine.
func Available(backend string) bool { return Probe(backend) == nil }

// Probe says why a back end is not available, and what to do about it, or returns nil.
func Probe(name string) error {
	drivers := backend.Drivers()
	switch d, known := drivers[name]; {
	case name == "local" || (known && d.Probe == nil):
		return nil
	case known:
		return d.Probe()
	case name == "mpi":
		return errors.New(`the mpi back end is not linked in: import _ "github.com/varflow/varflow/collective/mpi"`)
	}
	return fmt.Errorf("unknown back end %q: this program has local, %s", name, strings.Join(slices.Sorted(maps.Keys(drivers)), ", "))
}

// startByHandTimeout is the default for a job whose launcher has started no other ranks, but that has been given a meeting
// point. Its script may be starting them itself.
const startByHandTimeout = 5 * time.Second

func join(ctx context.Context, cfg Config) (*Group, error) {
	place, err := launcher.Detect(os.Getenv)
	if err != nil {
		return nil, err
	}
	if cfg, err = cfg.withEnvironment(place); err != nil {
		return nil, err
	}
	settings := readFlightSettings()
	if settings.invalid != nil {
		return nil, settings.invalid
	}
	if place.Warning != "" {
		warn(place.Warning)
	}
	if cfg.Backend == "" && callsForMPI(place) {
		cfg.Backend = "mpi"
	}
	if cfg.Backend != "" {
		// A shortage is left for the back end to meet again, when the other ranks can hear of it.
		if err := Probe(cfg.Backend); err != nil && (place.Size <= 1 || !shortage.Is(err)) {
			return nil, err
		}
	}
	switch {
	case place.Obstacle != nil && cfg.Addr == "":
		return nil, place.Obstacle
	case place.Launcher == "" && cfg.Strict:
		return nil, errors.New("no launcher found: start the program with varflow run, mpirun or srun")
	case place.Launcher == "" || (place.Size == 1 && cfg.Backend == "local"):
		g := newFirstGroup(local.New(1)[0], settings)
		g.backendName = "local"
		return g, nil
	case place.Size == 0 && (cfg.Backend == "local" || !Available("mpi")):
		return nil, fmt.Errorf("%s tells the number of ranks only to MPI, which is not in use: set VARFLOW_SIZE", place.Launcher)
	case cfg.Backend == "local":
		return nil, fmt.Errorf("%s started %d processes, which the local back end cannot join", place.Launcher, place.Size)
	}

	timeout, cause := cfg.StartTimeout, fmt.Errorf("the ranks did not meet in %v: %w", cfg.StartTimeout, context.DeadlineExceeded)
	if place.Obstacle != nil {
		if timeout == defaultStartTimeout {
			timeout = startByHandTimeout
		}
		cause = fmt.Errorf("%w; if the script starts the ranks itself, VARFLOW_START_TIMEOUT gives them more than %v", place.Obstacle, timeout)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, cause)
	defer cancel()
	defer publishStart(place)()
	s := &startup{Config: cfg, place: place}
	b, err := s.open(ctx)
	if err != nil {
		rankreport.TellError(joiner(place.Rank), err)
		return nil, err
	}
	g := newFirstGroup(b, settings)
	g.backendName, g.bootstrap, g.host = s.Backend, s.mpi, launcher.HostID()
	if err := g.findLocalRankAndJob(ctx); err != nil {
		return nil, errors.Join(err, g.CloseWithError(err))
	}
	if place.LocalRank >= 0 {
		g.localRank = place.LocalRank
	}
	return g, nil
}

// callsForMPI tells whether mpi is the back end of a job that names none. srun prepares for MPI in every step if the site
// says so, and also gives a meeting point. So there a program that lacks MPI uses another back end.
func callsForMPI(place launcher.Place) bool {
	if !place.MPI || place.Launcher != launcher.Slurm {
		return place.MPI
	}
	err := Probe("mpi")
	if _, linked := backend.Drivers()["mpi"]; linked && err != nil && place.Rank == 0 {
		warn(fmt.Sprintf("the job runs without MPI (set VARFLOW_BACKEND to choose): %v", err))
	}
	return err == nil
}

// findLocalRankAndJob takes one collective for both. The job's id, for its flight records, is the one that rank 0 proposes.
func (g *Group) findLocalRankAndJob(ctx context.Context) error {
	const host, proposal, fields = 0, 1, 2
	mine := []int64{host: int64(g.host), proposal: int64(g.flight.recorder.Proposal())}
	all := make([]int64, fields*g.size)
	if err := g.AllGather(ctx, tensor.BufferOf(all), tensor.BufferOf(mine)); err != nil {
		return err
	}
	g.flight.recorder.SetJob(uint64(all[proposal]))
	g.localRank = 0
	for theirs := range slices.Chunk(all[:fields*g.rank], fields) {
		if theirs[host] == mine[host] {
			g.localRank++
		}
	}
	return nil
}

// BackendName returns the name of the back end that [Init] or [RunLocal] chose, or "" for a group made by [New].
func (g *Group) BackendName() string { return g.backendName }

// Backend returns the back end itself, for tools that test it. It must not be used while the group is.
func (g *Group) Backend() backend.Backend { return g.backend }
