package format

import (
	"io/fs"
	"os"
	"sync"
)

// member is one of the files of a Reader. A shard is opened only when it is needed, in two steps: holding it costs
// next to nothing and keeps a pruning from taking it away, whereas its header may have a hundred thousand tensors.
type member struct {
	shard *shardSource // nil for a file that is open from the start

	mu       sync.Mutex
	held     *heldFile // until its header is read
	file     *file
	isClosed bool
}

// heldFile is an open file of which nothing has been read.
type heldFile struct {
	path    string
	content *os.File
	info    fs.FileInfo
}

func (m *member) hold() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.holdLocked()
}

func (m *member) holdLocked() (err error) {
	if m.isClosed {
		return fs.ErrClosed
	}
	if m.file == nil && m.held == nil {
		m.held, err = m.shard.hold()
	}
	return err
}

// opened returns the file, whose header is then known to be good.
func (m *member) opened() (f *file, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.holdLocked(); err != nil {
		return nil, err
	}
	if m.file == nil {
		m.file, err = m.shard.open(m.held)
		m.held = nil
	}
	return m.file, err
}

// close ignores errors, because nothing was written.
func (m *member) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.isClosed = true
	if m.held != nil {
		_ = m.held.content.Close()
	}
	if m.file != nil {
		_ = m.file.content.Close()
	}
}
