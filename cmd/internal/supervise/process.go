package supervise

import (
	"io"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/varflow/varflow/internal/rankreport"
)

// process is a rank that has been started.
type process struct {
	rank int
	cmd  *exec.Cmd

	// All that the rank starts inherits the other ends of these pipes, so they end when the last of those has gone.
	pipes   []*rankPipe
	readers sync.WaitGroup

	exitedAt time.Time // set before the supervisor is told

	// The rest belongs to the supervisor.
	exit   *exit
	gone   bool              // it has exited, and its pipes have ended
	report rankreport.Report // as it was when the rank exited or was asked to stop
}

type exit struct {
	state *os.ProcessState
	asked bool // the launcher had asked the rank to stop
}

func startProcess(rank int, command, env []string, group *processGroup, out *output) (*process, error) {
	p := &process{rank: rank, cmd: exec.Command(command[0], command[1:]...)}
	p.cmd.Env = env

	// The third pipe carries nothing. It shows that a program is alive whose wrapper has sent its output elsewhere.
	var ends []*os.File
	for _, read := range []func(io.Reader){
		func(from io.Reader) { copyLines(out.stdout, from, rank) },
		func(from io.Reader) { copyLines(out.stderr, from, rank) },
		func(from io.Reader) { _, _ = io.Copy(io.Discard, from) },
	} {
		end, err := p.addPipe(read)
		if err != nil {
			return nil, err
		}
		defer func() { _ = end.Close() }()
		ends = append(ends, end)
	}
	p.cmd.Stdout, p.cmd.Stderr = ends[0], ends[1]
	if err := group.start(p.cmd, ends[2]); err != nil {
		return nil, err
	}
	return p, nil
}

// addPipe starts a reader of a new pipe, and returns the end for the rank.
func (p *process) addPipe(read func(io.Reader)) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	pipe := &rankPipe{file: r}
	p.pipes = append(p.pipes, pipe)
	p.readers.Go(func() {
		read(pipe)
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

// stopWaiting has the rank's pipes end soon, even if a process that has left the process group keeps them open.
func (p *process) stopWaiting() {
	for _, pipe := range p.pipes {
		pipe.endSoon()
	}
}
