package opencl_test

import (
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device/opencl"
	"github.com/varflow/varflow/internal/base/signals"
)

// atStart is taken before any test has loaded OpenCL.
var atStart, errAtStart = signals.Save()

func TestTheProgramKeepsItsSignalsAndAKernelMayDivideByZero(t *testing.T) {
	require.NoError(t, errAtStart)
	r := newRig(t)
	x := upload[int32](r, 7, 0)
	for range 2 {
		require.NoError(t, r.run("divide", singly(1), opencl.Tensor(x), opencl.Scalar[int32](0)))
		assert.Equal(t, int32(1), download[int32](r, x)[1], "the kernel goes on")

		var null *int
		zero := len(os.Args[:0])
		assert.PanicsWithError(t, "runtime error: invalid memory address or nil pointer dereference", func() { *null = 1 })
		assert.PanicsWithError(t, "runtime error: integer divide by zero", func() { _ = 1 / zero })
	}
	changed := slices.DeleteFunc(atStart.Changed(), func(s syscall.Signal) bool { return s == syscall.SIGFPE && runtime.GOARCH == "amd64" })
	assert.Empty(t, changed)

	// Go checks its divisions itself, so only a signal that is sent shows that SIGFPE still reaches its handler.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	received := make(chan os.Signal, 1)
	defer signal.Stop(received)
	for _, s := range []syscall.Signal{syscall.SIGFPE, syscall.SIGTERM, syscall.SIGUSR1} {
		signal.Notify(received, s)
		require.NoError(t, syscall.Tgkill(os.Getpid(), syscall.Gettid(), s))
		assert.Equal(t, s, <-received)
	}
}
