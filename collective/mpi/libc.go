//go:build linux || darwin

package mpi

import (
	"fmt"
	"path/filepath"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// libc is the functions of the C library with which the process is prepared for MPI, and put right after it.
type libc struct {
	sigaction, sigaltstack, sigmask, setenv, dladdr uintptr
}

var loadLibc = sync.OnceValues(func() (*libc, error) {
	c := &libc{}
	for name, address := range map[string]*uintptr{
		"sigaction": &c.sigaction, "sigaltstack": &c.sigaltstack, "pthread_sigmask": &c.sigmask,
		"setenv": &c.setenv, "dladdr": &c.dladdr,
	} {
		var err error
		*address, err = purego.Dlsym(purego.RTLD_DEFAULT, name)
		if err != nil {
			return nil, fmt.Errorf("the C library lacks %s: %w", name, err)
		}
	}
	return c, nil
})

// setVariable changes the environment that C libraries read. Go keeps a copy of its own, so neither os.Getenv nor the
// children of os/exec see the change.
func (c *libc) setVariable(name, value string) error {
	const overwrite = 1
	cName, cValue := []byte(name+"\x00"), []byte(value+"\x00")
	result, _, _ := purego.SyscallN(c.setenv, uintptr(address(cName)), uintptr(address(cValue)), overwrite)
	if int32(result) != 0 {
		return fmt.Errorf("cannot set %s for MPI", name)
	}
	return nil
}

// fileOf returns the real path of the library that holds a symbol, or "" if that is not known.
func (c *libc) fileOf(symbol uintptr) string {
	var info struct { // Dl_info
		file *byte
		_    [3]uintptr
	}
	purego.SyscallN(c.dladdr, symbol, uintptr(unsafe.Pointer(&info)))
	path := unix.BytePtrToString(info.file)
	if target, err := filepath.EvalSymlinks(path); path != "" && err == nil {
		return target
	}
	return path
}
