package testutil

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// A factory is a function, and cannot be sent to another process. So a rank that is a process, a child, is the test binary
// started again. It runs the calling test up to the same call of this package, which takes the process over.
//
// The parent writes requests to a child's input, and the child answers in marked lines of its output, both as JSON:
//
//	child:  that it has reached the call
//	parent: a request, the same to all ranks
//	child:  its reply, after which the parent may ask again
//
// A child ends when its input does. So it cannot outlive its parent, and it stays until the slowest rank has replied,
// which keeps its exit from failing the calls of another. A reply is not the last word, since a process can still crash
// after it: the parent also judges how each child has ended.
//
// This file is the parent's side, and child.go is the child's.

const (
	// childVariable holds a child's assignment.
	childVariable = "VARFLOW_TEST_CASE"
	// messageMark precedes a childMessage, to tell it from what the test and the plugin print.
	messageMark = "varflow child: "
	// raceMark begins a report of the race detector. A killed process has no exit status that could tell of it.
	raceMark = "WARNING: DATA RACE"
	// exitTimeout is how long a child may take to end once its input has, before it is killed.
	exitTimeout = 10 * time.Second
)

// assignment is what a child is told when it starts.
type assignment struct {
	Call       callID
	Rank, Size int
	// CrashFile gets a copy of what the runtime prints in a crash, which an exit or a kill may cut short.
	CrashFile string
}

// childMessage is a line from a child to its parent.
type childMessage struct {
	// Killing says that the child is about to kill itself, as a case has asked. Such a message has no Reply.
	Killing bool
	Reply   json.RawMessage
}

// children are the ranks of one group, as their parent sees them.
type children struct {
	ranks []*childProcess
	// dir holds the crash files.
	dir string
	// ctx ends when the children are to end, which is also as soon as one has ended unasked. The others could otherwise
	// wait for it until their time is up.
	ctx  context.Context
	stop context.CancelFunc
}

// errChildEnded is the failure of a request that is not answered. The reason is in the result of children.close.
var errChildEnded = errors.New("the process of a rank has ended before it could reply")

// startChildren returns when size children have reached the call. The caller must close them.
func startChildren(ctx context.Context, call callID, size int) (*children, error) {
	dir, err := os.MkdirTemp("", "varflow-ranks-")
	if err != nil {
		return nil, err
	}
	c := &children{dir: dir}
	c.ctx, c.stop = context.WithCancel(ctx)
	for rank := range size {
		crashFile := filepath.Join(dir, fmt.Sprint("crash-", rank))
		if err := c.start(assignment{Call: call, Rank: rank, Size: size, CrashFile: crashFile}); err != nil {
			return nil, errors.Join(fmt.Errorf("starting the process of rank %d: %w", rank, err), c.close())
		}
	}
	if _, err := gather[struct{}](c); err != nil {
		return nil, c.closeAfter(err)
	}
	return c, nil
}

func (c *children) start(a assignment) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(a)
	if err != nil {
		return err
	}
	p := &childProcess{assignment: a, replies: make(chan json.RawMessage, 1), ended: make(chan struct{})}
	p.cmd = exec.CommandContext(c.ctx, self, childArgs(a.Call)...)
	p.cmd.Dir = startDir
	// The last value of an option counts. The user may lengthen the sleep, but the reports must come here.
	raceOptions := "GORACE=atexit_sleep_ms=0 " + os.Getenv("GORACE") + " log_path=stderr"
	p.cmd.Env = append(os.Environ(), childVariable+"="+string(encoded), raceOptions)
	p.cmd.Stdout, p.cmd.Stderr = p, &p.stderr
	if p.input, err = p.cmd.StdinPipe(); err != nil {
		return err
	}
	p.cmd.Cancel, p.cmd.WaitDelay = p.input.Close, exitTimeout
	if err := p.cmd.Start(); err != nil {
		return err
	}
	c.ranks = append(c.ranks, p)
	go func() {
		defer close(p.ended)
		_ = p.cmd.Wait() // ProcessState has all that matters.
		p.endedUnasked = c.ctx.Err() == nil
		if !p.killedItself() {
			c.stop()
		}
	}()
	return nil
}

// ask sends a request to all children, and returns their replies by rank. A rank that kills itself gives the zero value.
func ask[Reply any](c *children, request any) ([]Reply, error) {
	encoded, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	for _, p := range c.ranks {
		_, _ = p.input.Write(append(encoded, '\n')) // If the child has ended, gather finds that.
	}
	return gather[Reply](c)
}

func gather[Reply any](c *children) ([]Reply, error) {
	replies := make([]Reply, len(c.ranks))
	for rank, p := range c.ranks {
		var encoded json.RawMessage
		select {
		case encoded = <-p.replies:
		case <-p.ended:
			switch {
			case len(p.replies) > 0:
				encoded = <-p.replies
			case p.killedItself():
				continue
			default:
				return nil, errChildEnded
			}
		}
		if err := json.Unmarshal(encoded, &replies[rank]); err != nil {
			return nil, fmt.Errorf("the reply of rank %d: %w", rank, err)
		}
	}
	return replies, nil
}

// close ends the children, and returns an error with the output of each one that has crashed, raced or left unasked.
func (c *children) close() error {
	c.stop()
	var errs []error
	for _, p := range c.ranks {
		<-p.ended
		if fault := p.fault(); fault != "" {
			errs = append(errs, fmt.Errorf("the process of rank %d of %d %s (%v):\n%s", p.Rank, p.Size, fault, p.cmd.ProcessState, p.output()))
		}
	}
	_ = os.RemoveAll(c.dir) // A folder that stays is no fault of the plugin.
	return errors.Join(errs...)
}

// closeAfter closes the children after an error of ask, for which the way that they have ended is the better explanation.
func (c *children) closeAfter(err error) error {
	if cause := c.close(); cause != nil {
		return cause
	}
	return err
}

// childProcess is one child. Apart from its channels and its input, it may be read only once ended is closed.
type childProcess struct {
	assignment
	cmd   *exec.Cmd
	input io.WriteCloser

	replies chan json.RawMessage
	ended   chan struct{}

	stdout, stderr bytes.Buffer
	// partialLine is the end of the standard output, which may yet become a message.
	partialLine                          []byte
	arrived, announcedKill, endedUnasked bool
}

// Write takes the child's standard output, and picks the messages out of it.
func (p *childProcess) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		p.partialLine = append(p.partialLine, piece...)
		if bytes.HasSuffix(piece, []byte("\n")) {
			p.takeLine(p.partialLine)
			p.partialLine = p.partialLine[:0]
		}
	}
	return len(data), nil
}

func (p *childProcess) takeLine(line []byte) {
	var message childMessage
	printed, encoded, _ := bytes.Cut(line, []byte(messageMark))
	if json.Unmarshal(encoded, &message) != nil {
		p.stdout.Write(line)
		return
	}
	p.stdout.Write(printed)
	if message.Killing {
		p.announcedKill = true
		return
	}
	p.arrived = true
	p.replies <- message.Reply // There is room, since a child has at most one reply that has not been gathered.
}

// output returns all that the child has printed.
func (p *childProcess) output() string {
	return strings.TrimSpace(p.stdout.String() + string(p.partialLine) + p.stderr.String())
}

// killedItself tells the kill that a case has asked for from a crash at about the same time.
func (p *childProcess) killedItself() bool {
	if !p.announcedKill || p.cmd.ProcessState == nil {
		return false
	}
	if runtime.GOOS == "windows" {
		return p.cmd.ProcessState.ExitCode() == 1
	}
	status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus)
	return ok && status.Signaled() && status.Signal() == syscall.SIGKILL
}

// fault says what is wrong with the way in which the child has run and ended, or returns "".
func (p *childProcess) fault() string {
	crash, _ := os.ReadFile(p.CrashFile) // A child that has not reached the call has made none.
	succeeded := p.cmd.ProcessState != nil && p.cmd.ProcessState.Success()
	switch {
	case len(crash) > 0:
		return "has crashed"
	case bytes.Contains(p.stderr.Bytes(), []byte(raceMark)):
		return "has a data race"
	case p.killedItself(), succeeded && !p.endedUnasked:
		return ""
	case !p.arrived:
		return "has ended before " + p.Call.String() + ", which every run of the test must reach"
	default:
		return "has ended unexpectedly"
	}
}
