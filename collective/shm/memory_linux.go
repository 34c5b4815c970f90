package shm

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ringSize keeps a ring within the second-level cache, and a rank's rings near 4 MiB in all. It is a power of two.
func ringSize(ranks int) int {
	return max(min(4<<20>>bits.Len(uint(ranks-1)), 256<<10), 32<<10, os.Getpagesize())
}

// The memory of a pair is a page with the state of both rings, and then the rings.
func memorySize(ringBytes int) int { return os.Getpagesize() + 2*ringBytes }

func createMemory(ringBytes int) (fd int, err error) {
	if fd, err = unix.MemfdCreate("varflow", unix.MFD_CLOEXEC); err != nil {
		return 0, os.NewSyscallError("memfd_create", err)
	}
	// Taking the pages now makes a shortage an error here, and not a SIGBUS later.
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Fallocate(fd, 0, 0, int64(memorySize(ringBytes)))
	}
	if err != nil {
		return 0, errors.Join(fmt.Errorf("cannot get %d bytes of shared memory: %w", memorySize(ringBytes), err), unix.Close(fd))
	}
	return fd, nil
}

func probe() error {
	fd, err := createMemory(ringSize(2))
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

// peer is the memory shared with one rank.
type peer struct {
	memory     []byte
	send, recv ring
	loans
}

// mapPeer maps each ring twice in a row, so that any run of its bytes is contiguous. This rank sends on ring number out.
func mapPeer(fd, rank, ringBytes, out int) (*peer, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Size != int64(memorySize(ringBytes)) {
		return nil, errors.Join(fmt.Errorf("rank %d offers %d bytes, not %d", rank, stat.Size, memorySize(ringBytes)), err)
	}
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, page+4*ringBytes, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	place := func(at, offset, size int) {
		_, failure := unix.MmapPtr(fd, int64(offset), unsafe.Pointer(&memory[at]), uintptr(size),
			unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED|unix.MAP_POPULATE)
		err = cmp.Or(err, failure)
	}
	place(0, 0, page)
	for view := range 4 {
		place(page+view*ringBytes, page+view/2*ringBytes, ringBytes)
	}
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("mmap", err), unix.Munmap(memory))
	}

	p := &peer{memory: memory}
	states := (*[2]ringState)(unsafe.Pointer(&memory[0]))
	data := func(i int) []byte { return memory[page+2*i*ringBytes:][:2*ringBytes] }
	p.send.init(rank, true, data(out), &states[out])
	p.recv.init(rank, false, data(1-out), &states[1-out])
	return p, nil
}

func (e *end) unmap() (err error) {
	for _, p := range e.peers {
		if p != nil && p.memory != nil {
			err, p.memory = errors.Join(err, unix.Munmap(p.memory)), nil
		}
	}
	return err
}
