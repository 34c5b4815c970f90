package horovod

import (
	"fmt"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/tensor"
)

// Option adjusts one call. All but [Priority] are for all-reduces, and must be the same on all ranks.
// A nil Option does nothing.
type Option func(*request)

// Priority makes a call travel before those of lower priority that are ready at the same time. The default is 0.
func Priority(priority int) Option { return func(r *request) { r.priority = priority } }

// Prescale multiplies each rank's floats before they are reduced.
func Prescale(factor float64) Option { return func(r *request) { r.prescale = factor } }

// Postscale multiplies the reduced floats.
func Postscale(factor float64) Option { return func(r *request) { r.postscale = factor } }

// Compress sends float32 and float64 tensors as dtype, which is tensor.F16 or tensor.BF16. Each rank's values are
// rounded to it after Prescale, accumulated in float32, and rounded once more.
func Compress(dtype tensor.DType) Option {
	return func(r *request) {
		if r.wire = dtype; dtype != tensor.F16 && dtype != tensor.BF16 {
			r.refuse("cannot compress to %v", dtype)
		}
	}
}

func newRequest(sig signature, opts []Option) *request {
	r := &request{signature: sig}
	for _, opt := range opts {
		if opt != nil {
			opt(r)
		}
	}
	if r.kind != kindAllReduce && (r.scaled() || r.wire != 0) {
		r.refuse("only an all-reduce can be scaled or compressed")
	}
	return r
}

func (s *signature) scaled() bool { return s.prescale != 1 || s.postscale != 1 }

// refuse makes the call a wrong one, which fails on all ranks. The first reason counts.
func (r *request) refuse(format string, args ...any) {
	if r.invalid == nil {
		r.invalid = fmt.Errorf("%w: %s", collective.ErrMismatch, fmt.Sprintf(format, args...))
	}
}

// need refuses a tensor that lacks this dtype and shape. It leaves a nil tensor to the engine, which refuses the op.
func (r *request) need(dst *tensor.Tensor, dtype tensor.DType, shape []int) {
	if dst != nil && (dst.DType() != dtype || !slices.Equal(dst.Shape(), shape)) {
		r.refuse("dst is %v, and has to be %v%v", dst, dtype, shape)
	}
}

func (r *request) needLike(dst, src *tensor.Tensor) {
	if dst != nil && !dst.Like(src) {
		r.need(dst, src.DType(), src.Shape())
	}
}

// needArithmetic refuses a tensor whose elements cannot be reduced. It leaves a nil tensor to the engine.
func (r *request) needArithmetic(t *tensor.Tensor) {
	if t != nil && !t.DType().HasArithmetic() {
		r.refuse("%v of %v: the dtype has no arithmetic", r.kind, t)
	}
}

// rows returns the first dimension of t, and tells whether it has one.
func (r *request) rows(t *tensor.Tensor) (n int, ok bool) {
	if t == nil || len(t.Shape()) == 0 {
		r.refuse("%v has no rows", t)
		return 0, false
	}
	return t.Shape()[0], true
}
