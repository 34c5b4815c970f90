package horovod

import (
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// adasum sends each tensor up a binary tree to rank 0, which broadcasts the result. A rank that has joined has zeros,
// which leave the other operand as it is.
func (x *executor) adasum(t *task) error {
	for i, l := range t.layouts {
		mine, theirs := tensor.NewBuffer(kernel.Wide(l.dtype), l.len()), tensor.NewBuffer(kernel.Wide(l.dtype), l.len())
		if t.srcs != nil {
			if err := staging.Convert(x.ctx, mine, t.source(i), t.prescale); err != nil {
				return err
			}
		}
		for distance := 1; distance < x.size && x.rank%distance == 0; distance *= 2 {
			var err error
			if x.rank%(2*distance) != 0 {
				err = x.group.Send(x.ctx, mine, x.rank-distance)
			} else if x.rank+distance < x.size {
				err = x.group.Recv(x.ctx, theirs, x.rank+distance)
				combine(mine, theirs)
			}
			if err != nil {
				return err
			}
		}
		// A message must be received before its receiver's next collective, and each rank's have been.
		if err := x.communicateInChunks(fusionKey{kind: kindBroadcast, dtype: mine.DType()}, mine.Len(), mine, mine); err != nil {
			return err
		}
		if t.dsts != nil {
			if err := staging.Convert(x.ctx, t.destination(i), mine, t.postscale); err != nil {
				return err
			}
		}
	}
	return nil
}

func combine(a, b tensor.Buffer) {
	if a.DType() == tensor.F32 {
		combineFloats(tensor.Elements[float32](a), tensor.Elements[float32](b))
	} else {
		combineFloats(tensor.Elements[float64](a), tensor.Elements[float64](b))
	}
}

// combineFloats leaves Adasum(a, b) in a.
func combineFloats[T float32 | float64](a, b []T) {
	weight := func(x []T, ab float64) float64 {
		if xx := dot(x, x); xx != 0 {
			return 1 - ab/(2*xx)
		}
		return 1
	}
	ab := dot(a, b)
	ofA, ofB := weight(a, ab), weight(b, ab)
	for i := range a {
		a[i] = T(float64(ofA*float64(a[i])) + float64(ofB*float64(b[i])))
	}
}

// dot accumulates in float64. Its conversions keep a compiler from fusing, so all processors give the same bits.
func dot[T float32 | float64](a, b []T) float64 {
	var sums [4]float64
	b = b[:len(a)]
	for i, x := range a {
		sums[i%len(sums)] += float64(float64(x) * float64(b[i]))
	}
	return sums[0] + sums[1] + sums[2] + sums[3]
}
