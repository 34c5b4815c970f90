package launcher_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/varflow/varflow/internal/testsupport/emulator"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

const spareVariable, noMemoryVariable = "RANKTEST_SPARE_DESCRIPTORS", "RANKTEST_NO_SHARED_MEMORY"

func init() {
	beforeInit = func() error { return errors.Join(limitDescriptors(), denySharedMemory()) }
}

// denySharedMemory makes fallocate fail in this process as it does at a limit of memory, if noMemoryVariable is set.
func denySharedMemory() error {
	if os.Getenv(noMemoryVariable) == "" {
		return nil
	}
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // This loads the number of the system call.
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FALLOCATE, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOMEM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(program)))
	if errno != 0 {
		return errno
	}
	return nil
}

// startWithVictim starts a job that no time-out will end, and gives one of its ranks a further variable.
func startWithVictim(t *testing.T, backend string, size, victim int, setting string) (ranks []*ranktest.Process) {
	address := ranktest.FreeAddress(t)
	for rank := range size {
		env := ranktest.Place(rank, size, address, "VARFLOW_BACKEND="+backend, "VARFLOW_START_TIMEOUT=1h", "VARFLOW_PEER_TIMEOUT=1h")
		if rank == victim {
			env = append(env, setting)
		}
		ranks = append(ranks, ranktest.Start(t, "rank", env, ranktest.Self(t)))
	}
	return ranks
}

func TestAllRanksHearOfOneThatRunsOutOfSharedMemory(t *testing.T) {
	emulator.Skip(t, "there is no seccomp, by which this test makes a call fail")
	for _, rank := range startWithVictim(t, "shm", 3, 2, noMemoryVariable+"=1") {
		require.Contains(t, rank.Expect("outcome: "), "collective: rank 2: shm: out of memory: cannot get")
	}
	requireRanks(t, startWithVictim(t, "", 3, 2, noMemoryVariable+"=1"), "tcp")
}

// limitDescriptors lets the process open only as many more as spareVariable says.
func limitDescriptors() error {
	if os.Getenv(spareVariable) == "" {
		return nil
	}
	spare, err := strconv.Atoi(os.Getenv(spareVariable))
	if err != nil {
		return err
	}
	// The runtime opens descriptors of its own at the first use of the network, and crashes if it cannot.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	if err := listener.Close(); err != nil {
		return err
	}
	limit := 0
	for ; spare > 0; limit++ {
		if syscall.Fstat(limit, new(syscall.Stat_t)) != nil {
			spare--
		}
	}
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: uint64(limit), Max: uint64(limit)})
}

// One rank gets more and more descriptors, so that it runs out at each step of the start in turn.
func TestAllRanksHearOfOneThatRunsOutOfDescriptors(t *testing.T) {
	t.Parallel()
	const size = 3
	var series sync.WaitGroup
	for _, backend := range []string{"", "shm", "tcp"} {
		for _, victim := range []int{0, size - 1} {
			series.Go(func() {
				t.Run(fmt.Sprintf("rank %d on %q", victim, backend), func(t *testing.T) {
					// With fewer than two, a hub could not tell anyone.
					spare := 2
					for !startsWithSpareDescriptors(t, backend, size, victim, spare) {
						spare++
						require.Less(t, spare, 20)
					}
					require.Greater(t, spare, 2)
				})
			})
		}
	}
	series.Wait()
}

func startsWithSpareDescriptors(t *testing.T, backend string, size, victim, spare int) bool {
	ranks := startWithVictim(t, backend, size, victim, fmt.Sprint(spareVariable, "=", spare))
	joined := 0
	for _, rank := range ranks {
		outcome := rank.Expect("outcome: ")
		if strings.Contains(outcome, joinedMark) {
			joined++
			continue
		}
		require.Contains(t, outcome, "out of file descriptors (raise ulimit -n)")
		require.Contains(t, outcome, fmt.Sprintf("collective: rank %d: ", victim))
	}
	require.Contains(t, []int{0, size}, joined)
	return joined == size
}
