package supervise

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"syscall"
	"time"

	"golang.org/x/term"
)

// output is where the ranks' lines and the launcher's messages go.
type output struct {
	// They are one sink if both lead to the same place, so that lines keep their order and do not mix.
	stdout, stderr *sink
	// closed is told when the reader of either has gone.
	closed   chan struct{}
	launcher source
	// usualPatience holds until the ranks are asked to stop, and again once they have gone.
	usualPatience time.Duration
}

const (
	// longPatience is how long a reader may take nothing before it loses output, unless the user has said otherwise.
	longPatience = 20 * time.Second
	// shortPatience is the same once the ranks have been asked to stop.
	shortPatience   = time.Second
	endlessPatience = time.Duration(math.MaxInt64)
)

// DefaultOutputTimeout is the default of [Job.OutputTimeout]. There is none at a terminal, where a person may be reading
// in a pager, and can end the wait with Ctrl-C.
func DefaultOutputTimeout() time.Duration {
	for _, file := range []*os.File{os.Stdin, os.Stdout, os.Stderr} {
		if term.IsTerminal(int(file.Fd())) {
			return 0
		}
	}
	return longPatience
}

func newOutput(stdout, stderr io.Writer, patience time.Duration) *output {
	o := &output{closed: make(chan struct{}, 1), launcher: source{prefix: "varflow: "}, usualPatience: patience}
	o.stdout = newSink(stdout, patience, func(err error) { o.tellLoss("standard output", err, o.stderr) })
	o.stderr = o.stdout
	if !samePlace(stdout, stderr) {
		o.stderr = newSink(stderr, patience, func(err error) { o.tellLoss("standard error", err, o.stdout) })
	}
	return o
}

func samePlace(a, b io.Writer) bool { return os.SameFile(describe(a), describe(b)) }

// describe returns nil unless w is a file.
func describe(w io.Writer) os.FileInfo {
	file, ok := w.(*os.File)
	if !ok {
		return nil
	}
	info, _ := file.Stat()
	return info
}

// tellLoss tells of trouble with one output on the other.
func (o *output) tellLoss(name string, err error, other *sink) {
	o.sayOn(other, fmt.Sprintf("some of the %s is lost: %v", name, err))
	if isClosedPipe(err) {
		select {
		case o.closed <- struct{}{}:
		default:
		}
	}
}

// say prints a message of the launcher. It never blocks.
func (o *output) say(format string, args ...any) { o.sayOn(o.stderr, fmt.Sprintf(format, args...)) }

func (o *output) sayOn(to *sink, text string) {
	to.writeNow(piece{from: &o.launcher, text: []byte(text), end: '\n'})
}

func (o *output) setPatience(patience time.Duration) {
	o.stdout.setPatience(patience)
	o.stderr.setPatience(patience)
}

func (o *output) resetPatience() { o.setPatience(o.usualPatience) }

// close writes what is left, and returns a failure if any output has been lost.
func (o *output) close(signals <-chan os.Signal) *Failure {
	o.resetPatience()
	result := make(chan error)
	go func() { result <- o.flush() }()
	for {
		select {
		case err := <-result:
			return lossFailure(err)
		case sig := <-signals:
			switch signalKinds[sig] {
			case stopSignal:
				o.hurry(shortPatience)
			case suspendSignal:
				o.suspend()
				suspendLauncher()
			case resumeSignal:
				o.resume()
			}
		}
	}
}

// hurry is for a stop signal, after which nobody wants to wait long for a reader.
func (o *output) hurry(limit time.Duration) {
	o.stdout.hurry(limit)
	o.stderr.hurry(limit)
}

// suspend keeps the time until resume from counting against a reader, which is often suspended with the launcher.
func (o *output) suspend() {
	o.stdout.suspend()
	o.stderr.suspend()
}

func (o *output) resume() {
	o.stdout.resume()
	o.stderr.resume()
}

// flush returns to the first sink, since each has the news of the other's trouble.
func (o *output) flush() error {
	written := o.stdout.flush()
	if o.stderr != o.stdout {
		o.stderr.flush()
	}
	if written {
		o.stdout.flush()
	}
	return errors.Join(o.stdout.stop(), o.stderr.stop())
}

func lossFailure(err error) *Failure {
	switch {
	case err == nil:
		return nil
	case isClosedPipe(err):
		return closedOutputFailure()
	}
	return launcherFailure(err)
}

// closedOutputFailure has the status of any program whose pipe is closed.
func closedOutputFailure() *Failure {
	return &Failure{Status: signalStatus(syscall.SIGPIPE), text: "stopped, since its output was closed", final: true}
}
