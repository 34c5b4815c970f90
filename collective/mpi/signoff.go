//go:build linux || darwin

package mpi

import (
	"bufio"
	"os"
	"strconv"
	"time"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

const (
	// signOffTimeout bounds the goodbye to the launcher.
	signOffTimeout = 3 * time.Second
	// muteTime is how far apart the ranks may be in giving up on MPI_Finalize, which they all began together.
	muteTime = 500 * time.Millisecond
)

// launcherLink is how a rank that gives up on MPI_Finalize says goodbye to its launcher. If a rank exits with no goodbye,
// Open MPI's launcher fails the job, and MPICH's kills the other ranks in silence. srun does neither.
type launcherLink struct {
	libc *libc
	// thread is the one that finalizes.
	thread uintptr
	// pmixFinalize is 0 unless the launcher is Open MPI's.
	pmixFinalize uintptr
	// socket leads to MPICH's launcher, or is -1. MPI may close it, so its inode tells it from a later one of that number.
	socket int
	inode  uint64
}

// findLauncherLink is called on the thread that is about to finalize.
func findLauncherLink(c *libc) launcherLink {
	link := launcherLink{libc: c, socket: -1}
	link.thread, _, _ = purego.SyscallN(c.thisThread)
	if findLauncherKind(os.Getenv) == openMPILauncher {
		everywhere := symbols{file: purego.RTLD_DEFAULT}
		link.pmixFinalize = everywhere.find("PMIx_Finalize")
		return link
	}
	socket, err := strconv.Atoi(os.Getenv("PMI_FD"))
	if err == nil && os.Getenv("MPI_LOCALRANKID") != "" { // srun sets only the first
		link.socket, link.inode = socket, inodeOf(socket)
	}
	return link
}

// inodeOf returns 0 for a descriptor that is not open.
func inodeOf(descriptor int) uint64 {
	var stat unix.Stat_t
	if unix.Fstat(descriptor, &stat) != nil {
		return 0
	}
	return stat.Ino
}

// signOff does what it can, and has nobody to tell if that fails.
func (l launcherLink) signOff() {
	done := make(chan struct{})
	go func() {
		defer close(done)
		switch {
		case l.pmixFinalize != 0:
			purego.SyscallN(l.pmixFinalize, 0, 0)
		case l.inode != 0 && l.inode == inodeOf(l.socket):
			_ = l.signOffFromMPICH()
		}
	}()
	select {
	case <-done:
	case <-time.After(signOffTimeout):
	}
}

// signOffFromMPICH first takes the socket away from MPI, which ends the process if it reads an answer that it has not
// asked for. All ranks do that before any goes on, because one's exit may free another's MPI_Finalize, and the launcher
// fails if that then completes a barrier with ranks that have gone.
func (l launcherLink) signOffFromMPICH() error {
	duplicate, err := unix.FcntlInt(uintptr(l.socket), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	ours := os.NewFile(uintptr(duplicate), "PMI")
	defer func() { _ = ours.Close() }()

	// Both ends stay open for good, so that MPI waits for ever for an answer.
	silent, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	unix.CloseOnExec(silent[0])
	unix.CloseOnExec(silent[1])
	if err := unix.Dup2(silent[0], l.socket); err != nil {
		return err
	}
	// A read that is under way starts again after a signal, and then finds the new socket. Go ignores a stray SIGURG.
	purego.SyscallN(l.libc.signalThread, l.thread, uintptr(unix.SIGURG))
	time.Sleep(muteTime)

	if _, err := ours.WriteString("cmd=finalize\n"); err != nil {
		return err
	}
	_, err = bufio.NewReader(ours).ReadString('\n') // The launcher fails if it cannot deliver its answer.
	return err
}
