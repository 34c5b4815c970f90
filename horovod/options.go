package horovod

import (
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
		r.wire = dtype
		if dtype != tensor.F16 && dtype != tensor.BF16 {
			r.invalidate("cannot compress to %v", dtype)
		}
	}
}
