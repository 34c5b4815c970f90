package format

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/zeebo/xxh3"

	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
)

// content is the bytes of an open file.
type content interface {
	io.ReaderAt
	io.Closer
	Stat() (fs.FileInfo, error)
}

// file is one open safetensors file, whose header is good.
type file struct {
	path    string
	content content
	info    fs.FileInfo // when it was opened
	header  *safetensors.Header
	entries map[string]safetensors.Entry
	stamp
}

// openRegular opens a file only if it is a regular one. To open a named pipe would wait for ever.
func openRegular(path string) (*os.File, fs.FileInfo, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, nil, fmt.Errorf("%s: it is a folder, not a file", path)
	} else if err == nil && !info.Mode().IsRegular() {
		return nil, nil, fmt.Errorf("%s: it is not a regular file", path)
	}
	opened, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	info, err := opened.Stat()
	if err != nil {
		return nil, nil, errors.Join(err, opened.Close())
	}
	return opened, info, nil
}

func openFile(path string) (*file, error) {
	opened, info, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	return newFile(path, opened, info)
}

// newFile closes c if it fails.
func newFile(path string, c content, info fs.FileInfo) (*file, error) {
	f := &file{path: path, content: c, info: info}
	if err := f.readHeader(); err != nil {
		_ = c.Close() // nothing was written
		return nil, f.named(err)
	}
	return f, nil
}

// named puts the file's path before an error, unless that is nil.
func (f *file) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", f.path, err)
}

func (f *file) readHeader() (err error) {
	if f.header, err = safetensors.ReadHeader(f.content, f.info.Size()); err != nil {
		return err
	}
	f.stamp, err = readStamp(f.header)
	if errors.Is(err, ErrNewer) && f.isFormat1WithAnotherDigit() {
		return errors.New("corrupt: its version has changed")
	}
	if err != nil {
		return err
	}
	if f.entries, err = f.header.Entries(); err != nil {
		return err
	}
	if f.hasBlockSums() && int64(len(f.blockSums)) != blockCount(f.header.DataBytes)*blockSumBytes {
		return errors.New("corrupt: it has no checksum for each block")
	}
	return nil
}

func (f *file) hasBlockSums() bool { return f.version >= 2 }

// headerSum identifies a file of format 2. It is "" for any other.
func (f *file) headerSum() string { return f.header.Metadata[headerSumKey] }

// readData fills into from an offset in the data, and checks nothing.
func (f *file) readData(offset int64, into []byte) error {
	return f.named(safetensors.ReadFull(f.content, into, f.header.DataStart+offset))
}

// blockLength returns the size of a block, which is less than blockBytes only for the last.
func (f *file) blockLength(block int64) int64 {
	return min(blockBytes, f.header.DataBytes-block*blockBytes)
}

// readBlock reads a block of the data into the start of room, and checks it if the file has checksums.
func (f *file) readBlock(block int64, room []byte) error {
	data := room[:f.blockLength(block)]
	if err := f.readData(block*blockBytes, data); err != nil {
		return err
	}
	if f.hasBlockSums() && xxh3.Hash(data) != binary.BigEndian.Uint64(f.blockSums[block*blockSumBytes:]) {
		return f.errCorruptBlock(block)
	}
	return nil
}

func (f *file) errCorruptBlock(block int64) error {
	return f.named(fmt.Errorf("corrupt: the checksum of the block at byte %d does not match", f.header.DataStart+block*blockBytes))
}

// checkUnchanged notices that a file has been written over in place, which would mix two models. Only a file with no
// checksums of its blocks needs that.
func (f *file) checkUnchanged() error {
	if f.hasBlockSums() {
		return nil
	}
	now, err := f.content.Stat()
	if err == nil && (now.Size() != f.info.Size() || !now.ModTime().Equal(f.info.ModTime())) {
		err = errors.New("it changed while it was being read")
	}
	return f.named(err)
}
