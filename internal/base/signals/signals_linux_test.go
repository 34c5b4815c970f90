package signals

import (
	"os"
	"os/signal"
	"syscall"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"
)

// install does what a library does.
func (c *libc) install(number syscall.Signal, handler uintptr) {
	purego.SyscallN(c.sigaction, uintptr(number), uintptr(unsafe.Pointer(&action{handler: handler})), 0)
}

func TestWhatTheProgramDoesToSignalsMeanwhileIsKept(t *testing.T) {
	saved, err := Save()
	require.NoError(t, err)
	c := saved.libc
	received := make(chan os.Signal, 1)
	defer signal.Reset(syscall.SIGTTIN, syscall.SIGWINCH)
	signal.Notify(received, syscall.SIGTTIN)
	signal.Ignore(syscall.SIGWINCH)
	wanted := c.save()
	saved.restore()

	// A library then ignores the first signal, and resets the second.
	c.install(syscall.SIGTTIN, ignoreSignal)
	c.install(syscall.SIGWINCH, 0)
	require.Equal(t, []syscall.Signal{syscall.SIGTTIN, syscall.SIGWINCH}, wanted.Changed())
	saved.restore()
	require.Empty(t, wanted.Changed())
}

func TestACallThatBeginsWhileALibraryHoldsASignalDoesNotKeepThat(t *testing.T) {
	before, err := Save()
	require.NoError(t, err)
	begun, firstEnded, second := make(chan struct{}), make(chan struct{}), make(chan error)
	require.NoError(t, Keep(func() error {
		before.libc.install(syscall.SIGUSR2, ignoreSignal)
		go func() {
			second <- Keep(func() error {
				close(begun)
				<-firstEnded
				return nil
			})
		}()
		<-begun
		return nil
	}))
	close(firstEnded)
	require.NoError(t, <-second)
	require.Empty(t, before.Changed())
}
