package horovod

import (
	"slices"

	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Output receives a result whose size is known only when its op has run. It is a variable, so later ops can declare it.
// The zero value is ready to use.
//
// Call its methods inside an op that declares it, in Engine.Do, or when nothing is pending on it. A later op that
// writes it may reuse the memory.
type Output struct {
	vars.Var
	room   tensor.Buffer
	tensor *tensor.Tensor
	counts []int
}

// Tensor returns the result, guarded by the output's variable. It is nil until an op has succeeded.
func (o *Output) Tensor() *tensor.Tensor { return o.tensor }

// Counts returns the number of rows that came from each rank.
func (o *Output) Counts() []int { return o.counts }

// resize makes room for these rows. src, which may be the output's last result, is left whole.
func (o *Output) resize(l layout, counts []int, src tensor.Buffer) tensor.Buffer {
	shape := slices.Clone(l.shape)
	for _, n := range counts {
		shape[0] += n
	}
	n := product(shape)
	if o.room.DType() != l.dtype || o.room.Len() < n || kernel.Overlap(o.room.Bytes(), src.Bytes()) {
		o.room = tensor.NewBuffer(l.dtype, n)
	}
	o.tensor, o.counts = tensor.On(o, o.room.Slice(0, n), shape...), counts
	return o.tensor.Buffer()
}
