package launch

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

// output copies the ranks' lines, each whole and after its rank.
type output struct {
	mu      sync.Mutex
	pipes   []*os.File
	copiers sync.WaitGroup
}

// longestLine is where a line is broken, so that a rank cannot fill the launcher's memory.
const longestLine = 64 << 10

// attach gives cmd its pipes, and calls start.
func (o *output) attach(cmd *exec.Cmd, rank int, stdout, stderr io.Writer, start func() error) error {
	for stream, to := range map[*io.Writer]io.Writer{&cmd.Stdout: stdout, &cmd.Stderr: stderr} {
		r, w, err := os.Pipe()
		if err != nil {
			return err
		}
		defer func() { _ = w.Close() }()
		*stream, o.pipes = w, append(o.pipes, r)
		o.copiers.Go(func() { o.copy(to, r, rank) })
	}
	return start()
}

func (o *output) copy(to io.Writer, from io.Reader, rank int) {
	lines := bufio.NewReaderSize(from, longestLine)
	for {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		o.mu.Lock()
		fmt.Fprintf(to, "[%d] %s\n", rank, line)
		o.mu.Unlock()
	}
}

// wait returns when all has been copied. A process that has left the family and keeps a pipe open gets a second.
func (o *output) wait() {
	closeAll := sync.OnceFunc(func() {
		for _, r := range o.pipes {
			_ = r.Close()
		}
	})
	defer closeAll()
	copied := make(chan struct{})
	go func() {
		o.copiers.Wait()
		close(copied)
	}()
	for {
		select {
		case <-copied:
			return
		case <-time.After(time.Second):
			if o.mu.TryLock() { // otherwise the copy is only held up by a slow reader of the launcher's own output
				closeAll()
				o.mu.Unlock()
			}
		}
	}
}
