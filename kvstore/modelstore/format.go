package modelstore

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/nlpodyssey/safetensors"

	"github.com/varflow/varflow/internal/guard"
	"github.com/varflow/varflow/tensor"
)

// Checkpoint is named tensors, such as a model or a kvstore's snapshot, at some iteration.
type Checkpoint struct {
	Iteration int
	Tensors   map[string]*tensor.Tensor
}

// A checkpoint is a safetensors file with three entries of metadata. A file without them is plain weights.
const (
	formatVersion = 1

	versionKey   = "varflow.version"
	iterationKey = "varflow.iteration"
	checksumKey  = "varflow.sha256"
)

var dtypes = map[tensor.DType]safetensors.DType{
	tensor.F16: safetensors.F16, tensor.BF16: safetensors.BF16, tensor.F32: safetensors.F32, tensor.F64: safetensors.F64,
	tensor.I8: safetensors.I8, tensor.U8: safetensors.U8, tensor.I32: safetensors.I32, tensor.I64: safetensors.I64,
}

// checksum covers the iteration, and then in the order of their names each tensor's name, dtype, shape and data.
func (c *Checkpoint) checksum() string {
	h := sha256.New()
	fmt.Fprintf(h, "%d\n", c.Iteration)
	for _, name := range slices.Sorted(maps.Keys(c.Tensors)) {
		t := c.Tensors[name]
		fmt.Fprintf(h, "%d %s %v %v\n", len(name), name, dtypes[t.DType()], t.Shape())
		h.Write(t.Buffer().Bytes())
	}
	return hex.EncodeToString(h.Sum(nil))
}

// view is a tensor as the safetensors package takes it.
type view struct{ t *tensor.Tensor }

func (v view) DType() safetensors.DType { return dtypes[v.t.DType()] }
func (v view) Data() []byte             { return v.t.Buffer().Bytes() }
func (v view) DataLen() uint64          { return uint64(len(v.Data())) }

func (v view) Shape() []uint64 {
	shape := []uint64{}
	for _, d := range v.t.Shape() {
		shape = append(shape, uint64(d))
	}
	return shape
}

func (c *Checkpoint) write(w io.Writer) error {
	views := map[string]view{}
	for name, t := range c.Tensors {
		if t == nil || name == "__metadata__" || !utf8.ValidString(name) {
			return fmt.Errorf("the tensor %q is nil, or has a name that safetensors cannot hold", name)
		}
		views[name] = view{t}
	}
	metadata := map[string]string{versionKey: strconv.Itoa(formatVersion), iterationKey: strconv.Itoa(c.Iteration), checksumKey: c.checksum()}
	return safetensors.SerializeToWriter(views, metadata, w)
}

// errNewer is a file that is not damaged, and must not be passed over or removed.
var errNewer = errors.New("it was written by a newer varflow")

func parse(file []byte) (c *Checkpoint, err error) {
	// The safetensors package and tensor.Zeros panic on some offsets and shapes that only a damaged header has.
	if _, err := guard.Call(func() error {
		c, err = decode(file)
		return err
	}, func(error) {}); err != nil {
		return nil, err
	}
	return c, nil
}

func decode(file []byte) (*Checkpoint, error) {
	_, header, err := safetensors.ReadMetadata(file)
	if err != nil {
		return nil, fmt.Errorf("truncated, or not safetensors: %w", err)
	}
	metadata := header.Metadata()
	if version, _ := strconv.Atoi(metadata[versionKey]); version > formatVersion {
		return nil, fmt.Errorf("%w: it has format %d, and this one reads up to %d", errNewer, version, formatVersion)
	}
	all, err := safetensors.Deserialize(file)
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{Tensors: map[string]*tensor.Tensor{}}
	for _, named := range all.Tensors() {
		if c.Tensors[named.Name], err = fromView(named.TensorView); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", named.Name, err)
		}
	}
	if metadata[versionKey]+metadata[iterationKey]+metadata[checksumKey] == "" {
		return c, nil
	}
	c.Iteration, err = strconv.Atoi(metadata[iterationKey])
	if err != nil || metadata[versionKey] != strconv.Itoa(formatVersion) || c.checksum() != metadata[checksumKey] {
		return nil, errors.New("corrupt: its checksum does not match")
	}
	return c, nil
}

func fromView(v safetensors.TensorView) (*tensor.Tensor, error) {
	var shape []int
	for _, d := range v.Shape() {
		shape = append(shape, int(d))
	}
	for dtype, theirs := range dtypes {
		if theirs == v.DType() {
			t := tensor.Zeros(dtype, len(v.Data())/dtype.Size())
			copy(t.Buffer().Bytes(), v.Data())
			return t.Reshape(shape...), nil
		}
	}
	return nil, fmt.Errorf("varflow has no dtype %v", v.DType())
}
