package supervise

import (
	"bytes"
	"errors"
	"io"
	"os"
	"time"
)

// rankPipe is the launcher's end of a pipe from a rank.
type rankPipe struct {
	file *os.File
	rest io.Reader // what the pipe held when its time was up
}

const (
	// lingerTime is how long a pipe may stay open once the process group has been killed.
	lingerTime = 500 * time.Millisecond
	// largestPipe is the most that Linux lets an ordinary process make a pipe hold.
	largestPipe = 1 << 20
)

// endSoon does nothing on Windows, whose pipes have no deadlines, and where no process can leave the process group.
func (p *rankPipe) endSoon() { _ = p.file.SetReadDeadline(time.Now().Add(lingerTime)) }

// Read takes a last look when the time is up, since a slow reader of the launcher's own output may have used that time.
func (p *rankPipe) Read(b []byte) (int, error) {
	if p.rest != nil {
		return p.rest.Read(b)
	}
	n, err := p.file.Read(b)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	p.endSoon()
	rest := make([]byte, largestPipe)
	n, _ = p.file.Read(rest) // whatever the error, the pipe ends here
	p.rest = bytes.NewReader(bytes.Clone(rest[:n]))
	return p.rest.Read(b)
}
