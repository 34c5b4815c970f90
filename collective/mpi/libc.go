//go:build linux || darwin

package mpi

import (
	"debug/elf"
	"fmt"
	"path/filepath"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// libc is the functions of the C library with which the process is prepared for MPI, and put right after it.
type libc struct {
	setenv, dladdr, thisThread, signalThread uintptr
}

var loadLibc = sync.OnceValues(func() (*libc, error) {
	c := &libc{}
	for name, address := range map[string]*uintptr{
		"setenv": &c.setenv, "dladdr": &c.dladdr, "pthread_self": &c.thisThread, "pthread_kill": &c.signalThread,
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

// loadedFile is Dl_info.
type loadedFile struct {
	path *byte
	base uintptr
	_    [2]uintptr
}

func (c *libc) fileOf(symbol uintptr) *loadedFile {
	file := &loadedFile{}
	purego.SyscallN(c.dladdr, symbol, uintptr(unsafe.Pointer(file)))
	return file
}

// realPath follows symbolic links. It returns "" if the file is not known.
func (f *loadedFile) realPath() string {
	path := unix.BytePtrToString(f.path)
	if target, err := filepath.EvalSymlinks(path); path != "" && err == nil {
		return target
	}
	return path
}

// runExitHandlers runs, and forgets, what the library that holds a symbol has given to atexit. Unloading it would do
// that too, but its hooks in the C library would then point to nothing.
//
// Handlers are filed under the address of the library's __dso_handle, which is not exported, but which the linker puts
// first in the data section. If it is not there, or the file is not ELF, nothing happens.
func (c *libc) runExitHandlers(symbol uintptr) {
	loaded := c.fileOf(symbol)
	file, err := elf.Open(loaded.realPath())
	if err != nil {
		return
	}
	defer func() { _ = file.Close() }()
	finalize, err := purego.Dlsym(purego.RTLD_DEFAULT, "__cxa_finalize")
	if data := file.Section(".data"); data != nil && err == nil {
		purego.SyscallN(finalize, loaded.base+uintptr(data.Addr))
	}
}
