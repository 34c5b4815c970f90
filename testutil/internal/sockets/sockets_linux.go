package sockets

import (
	"errors"
	"net/netip"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Set stands for the sockets that the process opens after some moment. Those that it had before are never touched.
type Set struct{ earlier map[uint64]bool }

// OpenedFromNow takes that moment.
func OpenedFromNow() (Set, error) {
	if _, err := os.Stat("/proc/self/fd"); err != nil {
		return Set{}, err
	}
	earlier := map[uint64]bool{}
	for s := range (Set{}).all {
		earlier[s.inode] = true
	}
	return Set{earlier}, nil
}

type socket struct {
	fd    int
	inode uint64
}

// all lends each socket through a descriptor of its own, since the back end may close its own at any time.
func (set Set) all(yield func(socket) bool) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		number, _ := strconv.Atoi(entry.Name())
		// Closing the duplicate of a file would drop the locks that the process has on it.
		if _, isSocket := inodeOf(number); !isSocket {
			continue
		}
		fd, err := unix.FcntlInt(uintptr(number), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			continue
		}
		inode, isSocket := inodeOf(fd)
		more := !isSocket || set.earlier[inode] || yield(socket{fd, inode})
		_ = unix.Close(fd)
		if !more {
			return
		}
	}
}

func inodeOf(fd int) (inode uint64, isSocket bool) {
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	return stat.Ino, err == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK
}

// connections yields the sockets that have a peer on an IP network.
func (set Set) connections(yield func(socket) bool) {
	for s := range set.all {
		if peer, _ := unix.Getpeername(s.fd); addressOf(peer).IsValid() && !yield(s) {
			return
		}
	}
}

func addressOf(address unix.Sockaddr) netip.Addr {
	switch address := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrFrom4(address.Addr)
	case *unix.SockaddrInet6:
		return netip.AddrFrom16(address.Addr).Unmap()
	}
	return netip.Addr{}
}

// Endpoints returns the addresses at both ends of every connection on an IP network.
func (set Set) Endpoints() (addresses []netip.Addr) {
	for s := range set.connections {
		own, _ := unix.Getsockname(s.fd)
		peer, _ := unix.Getpeername(s.fd)
		addresses = append(addresses, addressOf(own), addressOf(peer))
	}
	return addresses
}

// Sever ends every connection, of any kind, as the death of the process at its other end would. It returns their number.
func (set Set) Sever() (severed int) {
	for s := range set.all {
		if _, err := unix.Getpeername(s.fd); err == nil && unix.Shutdown(s.fd, unix.SHUT_RDWR) == nil {
			severed++
		}
	}
	return severed
}

// A filter is a program in classic BPF, which sees each packet that arrives and returns how many of its bytes to keep.
var (
	dropPacket = unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: 0}
	keepPacket = unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: 1<<32 - 1}
)

// Silence has every connection on an IP network drop all that arrives, as if the peer's machine had lost its power.
func (set Set) Silence() error { return set.filter(dropPacket) }

// DropRunsOf has those connections drop the packets that hold a long run of one byte. So a message of such bytes arrives
// only if it is encrypted.
func (set Set) DropRunsOf(b byte) error {
	// Both places lie past the headers of TCP and of any likely frame.
	const first, second = 300, 400
	word := uint32(b) * 0x01010101
	return set.filter(
		unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_LEN},
		unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: second + 4, Jf: 5},
		unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: first},
		unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: word, Jf: 3},
		unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: second},
		unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: word, Jf: 1},
		dropPacket,
		keepPacket)
}

var errMultipath = errors.New("the packets of multipath TCP pass no filter")

func (set Set) filter(program ...unix.SockFilter) error {
	for s := range set.connections {
		if protocol, _ := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_PROTOCOL); protocol == unix.IPPROTO_MPTCP {
			return errMultipath
		}
		err := unix.SetsockoptSockFprog(s.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
		if err != nil {
			return os.NewSyscallError("attaching a filter to a socket", err)
		}
	}
	return nil
}

// Dropped returns the number of packets that the connections on an IP network have dropped, for whatever reason.
func (set Set) Dropped() (packets int) {
	for s := range set.connections {
		var info [unix.SK_MEMINFO_VARS]uint32
		size := uint32(unsafe.Sizeof(info))
		_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(s.fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
			uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
		packets += int(info[unix.SK_MEMINFO_DROPS])
	}
	return packets
}

// Restore undoes Silence and DropRunsOf.
func (set Set) Restore() {
	for s := range set.connections {
		_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0) // It may have none.
	}
}
