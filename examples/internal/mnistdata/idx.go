package mnistdata

import (
	"bufio"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// maxItems bounds what a header can claim. The real set has 60,000.
const maxItems = 10_000_000

// readIDX reads an IDX file of bytes, gzipped or not, whose items have the given dimensions.
func readIDX(file io.Reader, item ...int) (data []byte, err error) {
	in := bufio.NewReader(file)
	if magic, _ := in.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(in)
		if err != nil {
			return nil, truncated(err)
		}
		in = bufio.NewReader(unzipped)
	}

	const bytesType = 0x800
	header := make([]uint32, 2+len(item))
	if err := binary.Read(in, binary.BigEndian, header); err != nil {
		return nil, truncated(err)
	}
	if want := uint32(bytesType + 1 + len(item)); header[0] != want {
		return nil, fmt.Errorf("wrong kind of file: it starts with %#08x, not %#08x", header[0], want)
	}
	size := int64(header[1])
	if size == 0 || size > maxItems {
		return nil, fmt.Errorf("%d items: want 1 to %d", size, maxItems)
	}
	for i, d := range item {
		if header[2+i] != uint32(d) {
			return nil, fmt.Errorf("its items are %v, not %v", header[2:], item)
		}
		size *= int64(d)
	}

	// One byte more finds trailing data, and makes gzip check its sum.
	if data, err = io.ReadAll(io.LimitReader(in, size+1)); err != nil {
		return nil, truncated(err)
	}
	switch {
	case int64(len(data)) < size:
		return nil, fmt.Errorf("truncated: %d of %d bytes of data", len(data), size)
	case int64(len(data)) > size:
		return nil, fmt.Errorf("more than the %d bytes of data that its header declares", size)
	}
	return data, nil
}

func truncated(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("truncated")
	}
	return err
}
