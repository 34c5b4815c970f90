package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/go-faster/jx"
)

const (
	// MaxHeaderBytes is the format's own limit on a header. It also bounds what a file of junk can cost.
	MaxHeaderBytes = 100_000_000
	// MetadataKey is the one name in a header that is not a tensor's.
	MetadataKey = "__metadata__"

	// maxDimensions is far more than any tensor has. It keeps a header from taking many times its size in memory.
	maxDimensions = 1 << 16

	lengthBytes = 8
	whiteSpace  = " \t\r\n"
)

// Header is the start of a file.
type Header struct {
	// JSON is the text of the header, with its padding.
	JSON     []byte
	Metadata map[string]string
	// DataStart is where the data begins in the file, and DataBytes how much follows.
	DataStart, DataBytes int64

	entries []rawEntry
}

// Entry is one tensor of a file.
type Entry struct {
	Layout
	// Offset is where its bytes begin in the data.
	Offset int64
}

// rawEntry is an Entry as the header has it, unchecked.
type rawEntry struct {
	name string
	FileLayout
	begin, end int64
}

// ReadHeader reads the header of a file of this size. It leaves the tensors to [Header.Entries], so that the metadata can
// be read even if they are of kinds that we do not know.
func ReadHeader(file io.ReaderAt, size int64) (*Header, error) {
	start := make([]byte, min(size, sniffBytes))
	if err := ReadFull(file, start, 0); err != nil {
		return nil, err
	}
	if len(start) <= lengthBytes {
		return nil, notSafetensors(start)
	}
	length := binary.LittleEndian.Uint64(start)
	if length > MaxHeaderBytes || !bytes.HasPrefix(bytes.TrimLeft(start[lengthBytes:], whiteSpace), []byte("{")) {
		return nil, notSafetensors(start)
	}
	h := &Header{Metadata: map[string]string{}, DataStart: lengthBytes + int64(length)}
	if h.DataStart > size {
		return nil, fmt.Errorf("truncated: it has %d bytes, and its header alone needs %d", size, h.DataStart)
	}
	h.DataBytes = size - h.DataStart
	h.JSON = make([]byte, length)
	if err := ReadFull(file, h.JSON, lengthBytes); err != nil {
		return nil, err
	}
	if err := h.parse(); err != nil {
		return nil, fmt.Errorf("corrupt: its header is malformed: %w", err)
	}
	return h, nil
}

// ReadFull fills p from a file that was long enough when it was opened.
func ReadFull(file io.ReaderAt, p []byte, offset int64) error {
	n, err := file.ReadAt(p, offset)
	switch {
	case n == len(p):
		return nil
	case errors.Is(err, io.EOF):
		return errors.New("it was truncated while it was being read")
	default:
		return err
	}
}

// parse takes the members one by one, so that junk is refused before it has filled the memory. It does not use
// encoding/json, which takes ten times as long for a tensor, and would hide a flipped bit in the case of a key.
func (h *Header) parse() error {
	if !utf8.Valid(h.JSON) {
		return errors.New("it is not UTF-8")
	}
	decoder := jx.DecodeBytes(h.JSON)
	err := eachMember(decoder, func(name []byte) error {
		if string(name) == MetadataKey {
			return h.parseMetadata(decoder)
		}
		return h.parseEntry(decoder, string(name))
	})
	if err != nil {
		return err
	}
	return CheckEnd(decoder)
}

// CheckEnd returns an error unless d has nothing left but white space.
func CheckEnd(d *jx.Decoder) error {
	if d.Skip() != io.EOF { //nolint:errorlint // only a bare EOF means that
		return errors.New("something follows its JSON")
	}
	return nil
}

// eachMember has parseValue read the value of each member of an object, and puts the key before its error.
func eachMember(d *jx.Decoder, parseValue func(key []byte) error) error {
	members, err := d.ObjIter()
	if err != nil {
		return err
	}
	for members.Next() {
		if err := parseValue(members.Key()); err != nil {
			return fmt.Errorf("%.100q: %w", members.Key(), err)
		}
	}
	return members.Err()
}

func (h *Header) parseMetadata(d *jx.Decoder) error {
	if d.Next() == jx.Null {
		return d.Null()
	}
	// Left to itself, the decoder would grow a buffer bit by bit for a list of shards, which may be most of the header.
	var value []byte
	return eachMember(d, func(key []byte) error {
		quoted, err := d.Raw()
		if err != nil {
			return err
		}
		value, err = jx.DecodeBytes(quoted).StrAppend(slices.Grow(value[:0], len(quoted)))
		h.Metadata[string(key)] = string(value)
		return err
	})
}

// ParseField reads the value of one member of the object that describes a tensor. It ignores a key that it does not know,
// as Python's library does.
func (s *FileLayout) ParseField(d *jx.Decoder, key []byte) (err error) {
	switch string(key) {
	case "dtype":
		s.DType, err = d.Str()
	case "shape":
		s.Shape, err = parseNumbers(d, maxDimensions, (*jx.Decoder).Int)
	default:
		err = d.Skip()
	}
	return err
}

func (h *Header) parseEntry(d *jx.Decoder, name string) error {
	e := rawEntry{name: name}
	var offsets []int64
	err := eachMember(d, func(key []byte) (err error) {
		if string(key) != "data_offsets" {
			return e.ParseField(d, key)
		}
		offsets, err = parseNumbers(d, 2, (*jx.Decoder).Int64)
		return err
	})
	if err != nil {
		return err
	}
	if e.DType == "" || e.Shape == nil || len(offsets) != 2 {
		return errors.New("a tensor needs a dtype, a shape and two data_offsets")
	}
	e.begin, e.end = offsets[0], offsets[1]
	h.entries = append(h.entries, e)
	return nil
}

func parseNumbers[T int | int64](d *jx.Decoder, limit int, parse func(*jx.Decoder) (T, error)) ([]T, error) {
	elements, err := d.ArrIter()
	if err != nil {
		return nil, err
	}
	numbers := make([]T, 0, 2)
	for elements.Next() {
		if len(numbers) == limit {
			return nil, fmt.Errorf("it has more than %d numbers", limit)
		}
		n, err := parse(d)
		if err != nil {
			return nil, err
		}
		numbers = append(numbers, n)
	}
	return numbers, elements.Err()
}

// Entries returns the tensors by name. It checks that they fill the file exactly. Of two with one name the last counts,
// as in Python's library.
func (h *Header) Entries() (map[string]Entry, error) {
	entries := make(map[string]Entry, len(h.entries))
	counted := make([]*rawEntry, 0, len(h.entries))
	for i, e := range slices.Backward(h.entries) {
		if _, hasLater := entries[e.name]; hasLater {
			continue
		}
		layout, err := e.Layout()
		if err != nil {
			return nil, fmt.Errorf("tensor %.100q: %w", e.name, err)
		}
		if e.begin < 0 || e.end < e.begin || e.end-e.begin != int64(layout.Bytes()) {
			return nil, fmt.Errorf("corrupt: tensor %.100q has %d bytes, and is from %d to %d", e.name, layout.Bytes(), e.begin, e.end)
		}
		entries[e.name], counted = Entry{layout, e.begin}, append(counted, &h.entries[i])
	}
	slices.SortFunc(counted, func(a, b *rawEntry) int { return cmp.Or(cmp.Compare(a.begin, b.begin), cmp.Compare(a.end, b.end)) })
	var end int64
	for _, e := range counted {
		if e.begin != end {
			return nil, fmt.Errorf("corrupt: tensor %.100q should begin at %d, and is from %d to %d", e.name, end, e.begin, e.end)
		}
		end = e.end
	}
	switch {
	case end > h.DataBytes:
		return nil, fmt.Errorf("truncated: it has %d of its %d bytes of data", h.DataBytes, end)
	case end < h.DataBytes:
		return nil, fmt.Errorf("corrupt: %d bytes follow its data", h.DataBytes-end)
	}
	return entries, nil
}
