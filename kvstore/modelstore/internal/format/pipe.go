package format

import (
	"bytes"
	"io/fs"
	"os"
)

// OpenPipe is [Open] for a named pipe, such as standard input. A pipe can be read only once, so all of it is kept.
func OpenPipe(path string, info fs.FileInfo) (*Reader, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	p := drainedPipe{bytes.NewReader(data), info}
	f, err := newFile(path, p, p)
	if err != nil {
		return nil, err
	}
	return newReader(f)
}

// drainedPipe is both the content of a pipe and its FileInfo.
type drainedPipe struct {
	*bytes.Reader
	fs.FileInfo
}

func (p drainedPipe) Size() int64                { return p.Reader.Size() }
func (p drainedPipe) Stat() (fs.FileInfo, error) { return p, nil }
func (p drainedPipe) Close() error               { return nil }
