package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/internal/launch/meetplan"
	"github.com/varflow/varflow/internal/launch/mpiinfo"
	"github.com/varflow/varflow/internal/launch/setting"
	"github.com/varflow/varflow/tensor"
)

// startup is one call of Init in a job of several processes.
type startup struct {
	Config
	place launcher.Place
	mpi   backend.Backend // through which the ranks met, if they use another back end under an MPI launcher
}

func (s *startup) open(ctx context.Context) (b backend.Backend, err error) {
	job := backend.Job{
		Rank: s.place.Rank, Size: s.place.Size, RankOrder: s.RankOrder,
		Network: backend.Network{
			ID: cmp.Or(strings.TrimSpace(os.Getenv("VARFLOW_JOB")), s.place.Job), Secret: s.Secret, TLS: s.TLS, PeerTimeout: s.peerTimeoutOrDefault(),
		},
	}
	if job.Host, err = setting.Interface(s.Interface); err != nil {
		return nil, err
	}
	switch {
	case s.Backend == "mpi":
		return s.openThroughMPI(ctx, job)
	case job.Size == 1:
		job.Swap = backend.SwapThrough(local.New(1)[0])
		return s.openAgreed(ctx, job)
	case job.Size > 1 && cmp.Or(s.Addr, s.place.Address) != "":
		return s.openAtMeeting(ctx, job)
	case s.place.MPI && Available("mpi"):
		return s.openThroughMPI(ctx, job)
	case s.place.Launcher == launcher.Slurm:
		return nil, fmt.Errorf("%w; a task that lacks its step's variables, as in a container, needs VARFLOW_ADDR", launcher.ErrNotInStep)
	}
	return nil, fmt.Errorf("%s gives no meeting point: set VARFLOW_ADDR to the host and a free port of rank 0", s.place.Launcher)
}

// openMPI does for a launcher that gives no size what the back end does for the others. A library that does not understand
// its launcher makes each process a job of one, which only the launcher's ranks give away.
func (s *startup) openMPI(ctx context.Context, job backend.Job) (backend.Backend, error) {
	b, err := backend.Drivers()["mpi"].Open(ctx, job)
	switch {
	case err != nil:
		return nil, err
	case b.Size() < s.place.MinSize:
		err = fmt.Errorf("the launcher started at least %d ranks, but MPI sees %d: %s", s.place.MinSize, b.Size(), mpiinfo.WrongLibraryAdvice)
		return nil, errors.Join(err, b.Close(backend.Lost(b.Rank(), err)))
	case s.place.Size == 0 && b.Size() == 1:
		warn("MPI sees one rank, and the launcher does not say how many it has started: if there are more, " + mpiinfo.WrongLibraryAdvice)
	}
	return b, nil
}

// warn is for a job that goes on in a way that its user may not expect.
func warn(text string) { fmt.Fprintln(os.Stderr, "varflow:", text) }

func (s *startup) openThroughMPI(ctx context.Context, job backend.Job) (b backend.Backend, err error) {
	if s.mpi, err = s.openMPI(ctx, job); err != nil {
		return nil, err
	}
	job.Size = s.mpi.Size()
	job.Swap = backend.SwapThrough(s.mpi)
	allWantMPI, err := s.allWantMPI(ctx)
	if allWantMPI {
		b, s.mpi = s.mpi, nil // It is the group's own back end, and not only the way in which the ranks have met.
		return b, nil
	}
	if err == nil {
		b, err = s.openAgreed(ctx, job)
	}
	if err != nil {
		s.mpi.Abort(s.blame(err))
		return nil, errors.Join(err, s.mpi.Close(s.blame(err)))
	}
	return b, nil
}

// allWantMPI spares the usual job the swap of wishes, in which every rank would connect to every other.
func (s *startup) allWantMPI(ctx context.Context) (bool, error) {
	others := []int32{0}
	if s.Backend != "mpi" {
		others[0] = 1
	}
	err := newGroup(s.mpi).AllReduce(ctx, tensor.BufferOf(others), tensor.BufferOf(others), Sum)
	return err == nil && others[0] == 0, err
}

func (s *startup) openAtMeeting(ctx context.Context, job backend.Job) (backend.Backend, error) {
	var (
		state     meetplan.State
		lookupErr error
	)
	if s.meetsOnLaunchersHost() {
		state.Plan = s.place.Plan
		state.Plan.OtherHosts, lookupErr = s.place.OtherHosts(ctx)
	}
	if s.Addr != "" {
		state.Plan.SparePorts = nil // The user's port may be the only one that a firewall lets through.
	}
	ctx = meetplan.With(ctx, &state)
	meeting, err := tcp.Meet(ctx, cmp.Or(s.Addr, s.place.Address), job)
	if err != nil && lookupErr != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("%w; %w", err, lookupErr)
	} else if err != nil {
		return nil, err
	}
	job.Swap = meeting.Swap
	job.Host = cmp.Or(job.Host, meeting.Host())
	b, err := s.openAgreed(ctx, job)
	meeting.Close(s.blame(err))
	return b, err
}

// meetsOnLaunchersHost tells whether what the launcher knows of the meeting's host applies, as it does to a port alone.
func (s *startup) meetsOnLaunchersHost() bool {
	chosen, _, _ := net.SplitHostPort(s.Addr)
	given, _, _ := net.SplitHostPort(s.place.Address)
	return s.Addr == "" || chosen == given
}

// blame returns what the other ranks hear of this one's failure to start.
func (s *startup) blame(err error) error {
	if _, heard := errors.AsType[*RankError](err); heard || err == nil {
		return err
	}
	return backend.Lost(s.place.Rank, err)
}

// compareWishes checks that the ranks want the same back end, and tells whether they share a host.
func (s *startup) compareWishes(ctx context.Context, job backend.Job) (oneHost bool, err error) {
	wishes, err := job.Swap(ctx, fmt.Appendf(nil, "%x %s", launcher.HostID(), s.Backend))
	if err != nil {
		return false, err
	}
	firstHost, firstWish, _ := strings.Cut(string(wishes[0]), " ")
	oneHost = true
	for rank, text := range wishes {
		host, wish, _ := strings.Cut(string(text), " ")
		if wish != firstWish {
			return false, fmt.Errorf("%w: rank 0 wants the back end %q, and rank %d %q", ErrMismatch, firstWish, rank, wish)
		}
		oneHost = oneHost && host == firstHost
	}
	return oneHost, nil
}

// openAgreed opens the back end that the ranks want, or chooses one if they leave it open.
func (s *startup) openAgreed(ctx context.Context, job backend.Job) (backend.Backend, error) {
	oneHost, err := s.compareWishes(ctx, job)
	if err != nil {
		return nil, err
	}
	if s.Backend == "" && oneHost {
		return s.openOnOneHost(ctx, job)
	}
	s.Backend = cmp.Or(s.Backend, "tcp")
	if s.Backend == "tcp" && job.Host == "" && !oneHost {
		return nil, errors.New("tcp listens on loopback, and the ranks are on several hosts: set VARFLOW_INTERFACE")
	}
	return s.openDriver(ctx, job, s.Backend)
}

// openOnOneHost falls back from shm to tcp. Ranks may share a host's name and not its memory, as containers do, and shm
// then fails on all of them.
func (s *startup) openOnOneHost(ctx context.Context, job backend.Job) (backend.Backend, error) {
	s.Backend = "shm"
	b, shmErr := s.openDriver(ctx, job, s.Backend)
	blame := backend.BlameOf(shmErr)
	if shmErr == nil || blame.Lost || blame.Aborted || ctx.Err() != nil {
		return b, shmErr // With a rank or the time gone, a second failure could only hide the first.
	}
	s.Backend = "tcp"
	b, err := s.openDriver(ctx, job, s.Backend)
	if err != nil {
		return nil, fmt.Errorf("%w; tcp was tried because of this: %v", err, shmErr) //nolint:errorlint // the blame is for the last failure
	}
	return b, nil
}

// openDriver gives shm a PeerTimeout only if the user has set one. On one host the system reports a rank that has died,
// so a silent one is merely stopped, perhaps in a debugger.
func (s *startup) openDriver(ctx context.Context, job backend.Job, name string) (backend.Backend, error) {
	if name == "shm" {
		job.PeerTimeout = s.PeerTimeout
	}
	driver, known := backend.Drivers()[name]
	if !known {
		return nil, Probe(name) // The view of an elastic job takes the name from other processes.
	}
	return driver.Open(ctx, job)
}
