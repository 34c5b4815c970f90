package safetensors

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/go-faster/jx"

	"github.com/varflow/varflow/tensor"
)

// Field is one entry of the metadata.
type Field struct{ Key, Value string }

// CheckName returns an error unless a file can have a tensor of this name.
func CheckName(name string) error {
	if name == MetadataKey || !utf8.ValidString(name) {
		return errors.New("safetensors cannot hold its name")
	}
	return nil
}

// Tensor is a tensor to write.
type Tensor struct {
	Name string
	Layout
	Data tensor.Buffer // of any dtype, and on the host or on a device
}

// EncodeHeader returns the JSON of a header that has the metadata and then the tensors, in the order given, which is that
// of their data. It is padded so that the data is aligned for any dtype. All text must be UTF-8.
func EncodeHeader(metadata []Field, tensors []*Tensor) ([]byte, error) {
	var e jx.Encoder
	size := 128 * len(tensors)
	for _, f := range metadata {
		size += len(f.Value) * 5 / 4 // A list of shards is long, and has many quotes to escape.
	}
	e.Grow(size)
	e.ObjStart()
	e.FieldStart(MetadataKey)
	e.ObjStart()
	for _, f := range metadata {
		e.FieldStart(f.Key)
		e.Str(f.Value)
	}
	e.ObjEnd()
	var offset int64
	for _, t := range tensors {
		inFile, err := t.FileLayout()
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		e.FieldStart(t.Name)
		encodeEntry(&e, inFile, offset, offset+int64(t.Bytes()))
		offset += int64(t.Bytes())
	}
	e.ObjEnd()

	text := e.Bytes()
	for len(text)%8 != 0 {
		text = append(text, ' ')
	}
	if len(text) > MaxHeaderBytes {
		return nil, fmt.Errorf("its header would take %d bytes, and safetensors allows %d", len(text), MaxHeaderBytes)
	}
	return text, nil
}

// EncodeFields writes s as members of the object that e has begun.
func (s FileLayout) EncodeFields(e *jx.Encoder) {
	e.FieldStart("dtype")
	e.Str(s.DType)
	e.FieldStart("shape")
	e.ArrStart()
	for _, d := range s.Shape {
		e.Int(d)
	}
	e.ArrEnd()
}

func encodeEntry(e *jx.Encoder, s FileLayout, begin, end int64) {
	e.ObjStart()
	s.EncodeFields(e)
	e.FieldStart("data_offsets")
	e.ArrStart()
	e.Int64(begin)
	e.Int64(end)
	e.ArrEnd()
	e.ObjEnd()
}

// Frame returns all that comes before the data in a file with this header.
func Frame(header []byte) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
}

// DataStart returns where the data begins in a file with this header.
func DataStart(header []byte) int64 { return lengthBytes + int64(len(header)) }
