package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/internal/launcher"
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
			ID: cmp.Or(os.Getenv("VARFLOW_JOB"), s.place.Job), Secret: s.Secret, TLS: s.TLS, PeerTimeout: s.peerTimeoutOrDefault(),
		},
	}
	if job.Host, err = interfaceAddress(s.Interface); err != nil {
		return nil, err
	}
	drivers := backend.Drivers()
	switch address := cmp.Or(s.Addr, s.place.Address); {
	case s.Backend == "mpi":
		return drivers["mpi"].Open(ctx, job)
	case job.Size == 1:
		job.Swap = backend.SwapThrough(local.New(1)[0])
	case address != "":
		meeting, failure := tcp.Meet(ctx, address, job)
		if failure != nil {
			return nil, failure
		}
		defer func() { meeting.Close(s.blame(err)) }()
		job.Swap, job.Host = meeting.Swap, cmp.Or(job.Host, meeting.Host())
	case s.place.MPI && Available("mpi"):
		if s.mpi, err = drivers["mpi"].Open(ctx, job); err != nil {
			return nil, err
		}
		defer func() {
			if err != nil {
				s.mpi.Abort(s.blame(err))
				err = errors.Join(err, s.mpi.Close(s.blame(err)))
			}
		}()
		job.Swap = backend.SwapThrough(s.mpi)
	case s.place.Launcher == launcher.Slurm:
		return nil, errors.New("this process is in a Slurm job, but not in one of its steps: start it with srun")
	default:
		return nil, fmt.Errorf("%s gives no meeting point: set VARFLOW_ADDR to the host and a free port of rank 0", s.place.Launcher)
	}
	return s.openAgreed(ctx, job, drivers)
}

// blame returns what the other ranks hear of this one's failure to start.
func (s *startup) blame(err error) error {
	if _, heard := errors.AsType[*RankError](err); heard || err == nil {
		return err
	}
	return backend.Lost(s.place.Rank, err)
}

// openAgreed checks that the ranks want the same back end, chooses one if they leave it open, and opens it.
func (s *startup) openAgreed(ctx context.Context, job backend.Job, drivers map[string]backend.Driver) (backend.Backend, error) {
	wishes, err := job.Swap(ctx, fmt.Appendf(nil, "%x %s", hostID(), s.Backend))
	if err != nil {
		return nil, err
	}
	firstHost, firstWish, _ := strings.Cut(string(wishes[0]), " ")
	oneHost := true
	for rank, text := range wishes {
		host, wish, _ := strings.Cut(string(text), " ")
		if oneHost = oneHost && host == firstHost; wish != firstWish {
			return nil, fmt.Errorf("%w: rank 0 wants the back end %q, and rank %d %q", ErrMismatch, firstWish, rank, wish)
		}
	}
	if s.Backend == "" && oneHost {
		// Ranks may share a host's name and not its memory, as containers do. shm then fails on all of them.
		if b, err := s.openDriver(ctx, job, drivers, "shm"); err == nil {
			s.Backend = "shm"
			return b, nil
		}
	}
	if s.Backend = cmp.Or(s.Backend, "tcp"); s.Backend == "tcp" && job.Host == "" && !oneHost {
		return nil, errors.New("tcp listens on loopback, and the ranks are on several hosts: set VARFLOW_INTERFACE")
	}
	return s.openDriver(ctx, job, drivers, s.Backend)
}

// openDriver gives shm a PeerTimeout only if the user has set one. On one host the system reports a rank that has died,
// so a silent one is merely stopped, perhaps in a debugger.
func (s *startup) openDriver(ctx context.Context, job backend.Job, drivers map[string]backend.Driver, name string) (backend.Backend, error) {
	if name == "shm" {
		job.PeerTimeout = s.PeerTimeout
	}
	return drivers[name].Open(ctx, job)
}
