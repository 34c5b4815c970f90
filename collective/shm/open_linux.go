package shm

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/shortage"
	"github.com/varflow/varflow/internal/sched/recording"
)

// card is what a rank tells the others at the start.
type card struct {
	Socket      [32]byte
	Cores       unix.CPUSet
	PeerTimeout time.Duration
	LoansPay    bool
}

// agreedTimeout returns the shortest time-out that a rank has set, or 0 if none has. All ranks need the same one, because
// it also sets the pace of their heartbeats.
func agreedTimeout(cards []card) (shortest time.Duration) {
	for _, c := range cards {
		if c.PeerTimeout > 0 && (shortest == 0 || c.PeerTimeout < shortest) {
			shortest = c.PeerTimeout
		}
	}
	return shortest
}

// Open is the back end's factory. It fails on all ranks or on none, so that they can fall back on another together.
func Open(ctx context.Context, job backend.Job) (backend.Backend, error) {
	if err := recording.Forbid(ctx, "shm.Open"); err != nil {
		return nil, err
	}
	return open(ctx, job, false)
}

// open is told whether the parent group is crowded, since a small group cannot see that for itself.
func open(ctx context.Context, job backend.Job, crowded bool) (backend.Backend, error) {
	e := &end{job: job, crowded: crowded, peers: make([]*peer, job.Size), ringBytes: ringSize(job.Size)}
	conns := make([]net.Conn, job.Size)
	if err := e.connect(ctx, conns); err != nil {
		for _, conn := range conns {
			if conn != nil {
				_ = conn.Close()
			}
		}
		// A lost rank's error is returned as it is, so that Group.CloseWithError passes the blame on.
		if unmapErr := e.unmap(); unmapErr != nil {
			err = errors.Join(err, unmapErr)
		}
		return nil, err
	}
	if e.loansPay {
		e.allowLoans(conns)
	}
	e.monitor.Start(conns, e.job.PeerTimeout, e.changed)
	return e, nil
}

// agree returns, on every rank, the error of the lowest rank that has one.
func agree(ctx context.Context, job backend.Job, mine error) error {
	var encoded []byte
	if mine != nil {
		encoded = backend.EncodeError(&backend.RankError{Rank: job.Rank, Err: fmt.Errorf("shm: %w", shortage.Explain(mine))})
	}
	all, err := job.Swap(ctx, encoded)
	if i := slices.IndexFunc(all, func(b []byte) bool { return len(b) > 0 }); err == nil && i >= 0 {
		return backend.DecodeError(all[i])
	}
	return err
}

// connect returns the same error on all ranks.
func (e *end) connect(ctx context.Context, conns []net.Conn) error {
	mine := card{PeerTimeout: e.job.PeerTimeout, LoansPay: loansPay}
	copy(mine.Socket[:], "@shm."+rand.Text()+"$")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: string(mine.Socket[:])})
	if err == nil {
		defer func() { _ = listener.Close() }()
	}
	_ = unix.SchedGetaffinity(0, &mine.Cores) // without it the ranks count as crowded, which is only slower
	encoded, _ := binary.Append(nil, binary.LittleEndian, &mine)
	all, swapErr := e.job.Swap(ctx, encoded)
	if swapErr != nil {
		return swapErr
	}

	cards := make([]card, len(all))
	var cores unix.CPUSet
	for rank, data := range all {
		_, malformed := binary.Decode(data, binary.LittleEndian, &cards[rank])
		err = cmp.Or(err, malformed)
		for i := range cores {
			cores[i] |= cards[rank].Cores[i]
		}
	}
	e.crowded = e.crowded || e.job.Size > cores.Count()
	e.loansPay = !slices.ContainsFunc(cards, func(c card) bool { return !c.LoansPay })
	e.job.PeerTimeout = agreedTimeout(cards) // the splits inherit it with the job

	// A connection is queued without being accepted, so every rank can offer first. Once all have, none waits in vain.
	for lower := 0; lower < e.job.Rank && err == nil; lower++ {
		conns[lower], err = e.offer(ctx, lower, string(cards[lower].Socket[:]))
	}
	if err = agree(ctx, e.job, err); err != nil {
		return err
	}
	return agree(ctx, e.job, e.takeOffers(listener, conns))
}

// takeOffers accepts the connections and the memory of the higher ranks.
func (e *end) takeOffers(listener *net.UnixListener, conns []net.Conn) error {
	// The offers are all queued, so a short time-out could only expire because this rank itself is slow.
	_ = listener.SetDeadline(time.Now().Add(max(e.job.PeerTimeout, backend.DefaultPeerTimeout)))
	for missing := e.job.Size - 1 - e.job.Rank; missing > 0; {
		conn, err := listener.AcceptUnix()
		if err != nil {
			return err
		}
		rank, err := e.take(conn)
		if err == nil {
			conns[rank], missing = conn, missing-1
		} else if _ = conn.Close(); !errors.Is(err, errStranger) {
			return err
		}
	}
	return nil
}

var errStranger = errors.New("the process at the other end is not a rank of this job")

func checkOwner(conn *net.UnixConn) error {
	credentials, err := peerCredentials(conn)
	if err == nil && int(credentials.Uid) != os.Geteuid() {
		err = fmt.Errorf("%w: it belongs to user %d", errStranger, credentials.Uid)
	}
	return err
}

func peerCredentials(conn *net.UnixConn) (credentials *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	controlErr := raw.Control(func(fd uintptr) { credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return credentials, cmp.Or(controlErr, err)
}

// offer makes the memory that this rank shares with a lower one, and sends it there.
func (e *end) offer(ctx context.Context, lower int, socket string) (net.Conn, error) {
	dialed, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if errors.Is(err, unix.ECONNREFUSED) {
		return nil, fmt.Errorf("rank %d is not on this host: %w", lower, err)
	} else if err != nil {
		return nil, fmt.Errorf("cannot connect to rank %d: %w", lower, err)
	}
	conn, _ := dialed.(*net.UnixConn)
	if err := checkOwner(conn); err != nil {
		return conn, err
	}
	fd, err := createMemory(e.ringBytes)
	if err != nil {
		return conn, err
	}
	defer func() { _ = unix.Close(fd) }()
	if e.peers[lower], err = mapPeer(fd, lower, e.ringBytes, 0); err == nil {
		_, _, err = conn.WriteMsgUnix(binary.LittleEndian.AppendUint32(nil, uint32(e.job.Rank)), unix.UnixRights(fd), nil)
	}
	return conn, err
}

// take maps the memory that a higher rank has offered. That rank has written already, so a wait means a stranger.
func (e *end) take(conn *net.UnixConn) (rank int, err error) {
	if err := checkOwner(conn); err != nil {
		return 0, err
	}
	_ = conn.SetReadDeadline(time.Now().Add(time.Second))
	data, rights := make([]byte, 4), make([]byte, unix.CmsgSpace(4))
	n, rightsSize, flags, _, err := conn.ReadMsgUnix(data, rights)
	_ = conn.SetReadDeadline(time.Time{})
	messages, _ := unix.ParseSocketControlMessage(rights[:max(rightsSize, 0)])
	switch {
	case shortage.Is(err):
		return 0, err
	case err == nil && flags&unix.MSG_CTRUNC != 0 && len(messages) == 0:
		// This is all that the kernel says when it has dropped a descriptor for which the process has no room.
		return 0, fmt.Errorf("cannot receive the memory of a rank: %w", unix.EMFILE)
	case err != nil || len(messages) != 1:
		return 0, errStranger
	}
	fds, _ := unix.ParseUnixRights(&messages[0])
	for _, fd := range fds {
		defer func() { _ = unix.Close(fd) }()
	}
	rank = int(binary.LittleEndian.Uint32(data))
	if n != len(data) || len(fds) != 1 || rank <= e.job.Rank || rank >= e.job.Size || e.peers[rank] != nil {
		return 0, errStranger
	}
	e.peers[rank], err = mapPeer(fds[0], rank, e.ringBytes, 1)
	return rank, err
}
