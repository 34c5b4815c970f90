package supervise

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// signalKind is what a signal means to the launcher. Each system has a table, signalKinds.
type signalKind int

const (
	// harmlessSignal is caught only so that it does not end the launcher. To ignore it would have the ranks ignore it too.
	harmlessSignal signalKind = iota
	stopSignal                // is passed on, and starts the grace period
	warningSignal             // is passed on, and no more
	suspendSignal
	resumeSignal
)

// catchSignals leaves alone a signal that the launcher was started to ignore, as by nohup. The ranks then ignore it too.
func catchSignals() chan os.Signal {
	const room = 32 // for those that come while a process is being started
	signals := make(chan os.Signal, room)
	for sig, kind := range signalKinds {
		if signal.Ignored(sig) || (kind == suspendSignal && !hasJobControl()) {
			continue
		}
		signal.Notify(signals, sig)
	}
	return signals
}

func signalFailure(sig syscall.Signal) *Failure {
	return &Failure{Status: signalStatus(sig), text: fmt.Sprintf("stopped by the signal %q", sig), final: true}
}

// signalStatus is a shell's status for a process that the signal has ended.
func signalStatus(sig syscall.Signal) int { return 128 + int(sig) }
