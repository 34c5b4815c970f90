package format

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
	"github.com/varflow/varflow/tensor"
)

// Contents is what goes into one file. Its names and metadata must have been checked.
type Contents struct {
	Iteration int
	Metadata  map[string]string
	Tensors   []*safetensors.Tensor
	// Shards, if set, makes the file the index of a sharded checkpoint.
	Shards *Shards
}

// Write writes a file of format 2, and returns the checksum of its header. Equal contents give equal bytes.
//
// The header has the checksums of the data, and so is written last, into room that was left for it.
func Write(to io.WriterAt, c Contents) (sum string, err error) {
	// With the widest dtypes first, every tensor is aligned for a tool that maps the file.
	tensors := slices.Clone(c.Tensors)
	slices.SortFunc(tensors, func(a, b *safetensors.Tensor) int {
		return cmp.Or(cmp.Compare(b.DType.Size(), a.DType.Size()), strings.Compare(a.Name, b.Name))
	})
	header, blockSumsAt, err := blankHeader(c, tensors)
	if err != nil {
		return "", err
	}
	w := &blockWriter{to: io.NewOffsetWriter(to, safetensors.DataStart(header)), block: make([]byte, 0, blockBytes)}
	data := make([]tensor.Buffer, len(tensors))
	for i, t := range tensors {
		data[i] = t.Data
	}
	if err := staging.Scan(context.Background(), data, func(_, _ int, piece []byte) error { return w.write(piece) }); err != nil {
		return "", err
	}
	if err := w.flush(); err != nil {
		return "", err
	}
	hex.Encode(header[blockSumsAt:], w.sums)
	digits := headerSum(header)
	copy(header[len(headerStart):], digits)
	_, err = to.WriteAt(safetensors.Frame(header), 0)
	return string(digits), err
}

// blankHeader returns a header with zeros in place of its checksums, and the place of those of the blocks.
func blankHeader(c Contents, tensors []*safetensors.Tensor) (header []byte, blockSumsAt int, err error) {
	var dataBytes int64
	for _, t := range tensors {
		dataBytes += int64(t.Bytes())
	}
	fields := []safetensors.Field{
		{Key: versionKey, Value: strconv.Itoa(version)},
		{Key: headerSumKey, Value: strings.Repeat("0", headerSumEnd-len(headerStart))},
		{Key: blockSumsKey, Value: strings.Repeat("00", int(blockCount(dataBytes))*blockSumBytes)},
		{Key: iterationKey, Value: strconv.Itoa(c.Iteration)},
	}
	if c.Shards != nil {
		fields = append(fields, safetensors.Field{Key: shardsKey, Value: c.Shards.encode()})
	}
	for _, key := range slices.Sorted(maps.Keys(c.Metadata)) {
		fields = append(fields, safetensors.Field{Key: key, Value: c.Metadata[key]})
	}
	header, err = safetensors.EncodeHeader(fields, tensors)
	return header, headerSumEnd + len(`","`+blockSumsKey+`":"`), err
}

// blockWriter cuts data into blocks, and notes their checksums. It hashes and writes a copy of each block, so the two
// agree even if a careless caller is still changing the tensor.
type blockWriter struct {
	to          io.Writer
	block, sums []byte
}

func (w *blockWriter) write(data []byte) error {
	for len(data) > 0 {
		n := min(len(data), blockBytes-len(w.block))
		w.block = append(w.block, data[:n]...)
		data = data[n:]
		if len(w.block) == blockBytes {
			if err := w.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *blockWriter) flush() error {
	if len(w.block) == 0 {
		return nil
	}
	w.sums = binary.BigEndian.AppendUint64(w.sums, xxh3.Hash(w.block))
	_, err := w.to.Write(w.block)
	w.block = w.block[:0]
	return err
}
