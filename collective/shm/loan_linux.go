package shm

import (
	"math/rand/v2"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/varflow/varflow/internal/base/cpu"
)

// A loan lets a rank read a part straight from its peer's memory, with process_vm_readv, which is one copy where a ring
// takes two. The lender waits for the answer. The system may forbid the call, as Yama and some containers do, and the
// borrower then declines.
//
// A lender whose call fails cannot wait, and a dead one's process id may be reused. So the borrower reads a token from the
// lender's memory too, after the data and in the same call, and declines unless it is the one in the loan. No rank ever
// writes to another's memory.
type loan struct{ address, tokenAddress, token uint64 }

// The answers to a loan.
const (
	loanDeclined = iota
	loanTaken
)

// Parts between these sizes are lent. For less, the system call costs more than the copy. For more, which no longer fits the
// caches, the kernel's work on each page does.
const minLoanBytes, maxLoanBytes = 16 << 10, 512 << 10

// loansPay is false where a ring's two copies are faster than the kernel's one. They take 0.6 of its time on an AMD EPYC, whose
// cores pass lines through a cache that they share. Only on Intel's processors has a loan been measured to win.
// A processor that reorders loads, such as an ARM, would also need a barrier between the reads of the data and of the token.
var loansPay = cpu.IsIntel()

// loans is the state of one Transpose with one peer.
type loans struct {
	pid                   int // 0 if the peer is in a namespace that this rank cannot see
	lending, borrowing    bool
	lent, borrowed        loan
	ownAnswer, peerAnswer [1]byte
}

func (l *loan) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(l)), unsafe.Sizeof(*l)) }

// lends gives the same answer at both ends of a ring.
func (r *ring) lends(size int) bool { return r.mayLend && size >= minLoanBytes && size <= maxLoanBytes }

// allowLoans learns the peers' process ids from their sockets. Either all ranks of a group call it, or none.
func (e *end) allowLoans(conns []net.Conn) {
	e.token.Store(rand.Uint64() | 1)
	for rank, p := range e.others {
		p.send.mayLend, p.recv.mayLend = true, true
		conn, _ := conns[rank].(*net.UnixConn)
		if credentials, err := peerCredentials(conn); err == nil {
			p.pid = int(credentials.Pid)
		}
	}
}

// lend gives away addresses that stay good, since neither is on a stack and Go moves nothing else.
func (e *end) lend(data []byte) loan {
	return loan{
		address:      uint64(uintptr(unsafe.Pointer(&data[0]))),
		tokenAddress: uint64(uintptr(unsafe.Pointer(&e.token))),
		token:        e.token.Load(),
	}
}

// revokeLoans spoils the loans that are out. A later loan has the new token.
func (e *end) revokeLoans() { e.token.Add(2) }

// borrow fills dst from the peer's loan, and returns the answer.
func (l *loans) borrow(dst []byte) byte {
	var token uint64
	local := [2]unix.Iovec{{Base: &dst[0]}, {Base: (*byte)(unsafe.Pointer(&token))}}
	local[0].SetLen(len(dst))
	local[1].SetLen(int(unsafe.Sizeof(token)))
	remote := [2]unix.RemoteIovec{
		{Base: uintptr(l.borrowed.address), Len: len(dst)},
		{Base: uintptr(l.borrowed.tokenAddress), Len: int(unsafe.Sizeof(token))},
	}
	// The call is a bounded copy. Telling the scheduler of it would have its monitor wake up and take the processor away.
	_, _, errno := unix.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(l.pid),
		uintptr(unsafe.Pointer(&local)), uintptr(len(local)), uintptr(unsafe.Pointer(&remote)), uintptr(len(remote)), 0)
	// A read that stops short never reaches the token, which is not 0.
	if errno != 0 || token != l.borrowed.token {
		return loanDeclined
	}
	return loanTaken
}
