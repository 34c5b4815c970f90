package supervise

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/windows"
)

var signalKinds = map[os.Signal]signalKind{
	syscall.SIGINT:  stopSignal,
	syscall.SIGTERM: stopSignal,
}

func hasJobControl() bool { return false }

func suspendLauncher() {}

func isClosedPipe(err error) bool {
	return errors.Is(err, windows.ERROR_BROKEN_PIPE) || errors.Is(err, windows.ERROR_NO_DATA)
}
