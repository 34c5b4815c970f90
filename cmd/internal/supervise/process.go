package supervise

import (
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/varflow/varflow/internal/comm/rankreport"
)

// process is a rank that has been started.
type process struct {
	rank int
	cmd  *exec.Cmd

	// These pipes end when the rank, and all that have inherited its outputs, have gone.
	pipes   []*rankPipe
	readers sync.WaitGroup

	exitedAt time.Time // set before the supervisor is told

	// The rest belongs to the supervisor.
	slot     int      // in the file of reports
	identity []string // variables that all that it starts inherits
	exit     *exit
	gone     bool              // it has exited, and its pipes have ended
	report   rankreport.Report // as it was when the rank exited or was asked to stop
}

type exit struct {
	status int            // as a shell gives it
	signal syscall.Signal // that has killed the rank, or 0
	text   string
	asked  bool // the launcher had asked the rank to stop
}

func newExit(state *os.ProcessState, asked bool) *exit {
	e := &exit{status: state.ExitCode(), text: state.String(), asked: asked}
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		e.signal, e.status = status.Signal(), signalStatus(status.Signal())
	}
	return e
}

func startProcess(rank int, command, env []string, group *processGroup, out *output) (*process, error) {
	p := &process{rank: rank, cmd: exec.Command(command[0], command[1:]...)}
	p.cmd.Env = env

	var ends []*os.File
	for _, to := range []*sink{out.stdout, out.stderr} {
		end, err := p.addPipe(to)
		if err != nil {
			return nil, err
		}
		defer func() { _ = end.Close() }()
		ends = append(ends, end)
	}
	p.cmd.Stdout, p.cmd.Stderr = ends[0], ends[1]
	if err := group.start(p.cmd); err != nil {
		return nil, err
	}
	return p, nil
}

// addPipe copies a new pipe to a sink, and returns the end for the rank.
func (p *process) addPipe(to *sink) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	pipe := &rankPipe{file: r}
	p.pipes = append(p.pipes, pipe)
	p.readers.Go(func() {
		copyLines(to, pipe, p.rank)
		_ = r.Close()
	})
	return w, nil
}

// watch sends the process to each channel in turn.
func (p *process) watch(exited, gone chan<- *process) {
	_ = p.cmd.Wait() // its pipes are files, so there is no error but the state
	p.exitedAt = time.Now()
	exited <- p
	p.readers.Wait()
	gone <- p
}

// stopWaiting has the rank's pipes end soon, even if a daemon keeps them open.
func (p *process) stopWaiting() {
	for _, pipe := range p.pipes {
		pipe.endSoon()
	}
}
