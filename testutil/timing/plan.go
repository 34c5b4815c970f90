package timing

import (
	"errors"
	"fmt"
	"strings"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/testsupport/benchflags"
	"github.com/varflow/varflow/tensor"
)

// Plan says what to time. It is the same on all ranks.
type Plan struct {
	// Collective is one of [Collectives].
	Collective string
	// Sizes are those of the whole buffer in bytes, up to 16 GiB, and give a row each. They are rounded down to whole
	// elements, and to equal parts where the ranks share the buffer out. A barrier has one row whatever they are.
	Sizes []int
	// DType is a type that has arithmetic. The zero value means float32.
	DType tensor.DType
	// Op is that of allreduce and reducescatter.
	Op collective.ReduceOp
	// InPlace lets dst be src, in allreduce.
	InPlace bool
	// Iterations is the number of timed calls for each size. 0 means fewer as the size grows, and no more than take
	// about 2 seconds, but at least 5.
	Iterations int
}

func (p Plan) check() error {
	var errs []error
	if trials[p.Collective] == nil {
		errs = append(errs, unknownCollective(p.Collective))
	}
	if len(p.Sizes) == 0 && p.Collective != "barrier" {
		errs = append(errs, errors.New("there are no sizes"))
	}
	for _, size := range p.Sizes {
		if size < 0 || int64(size) > benchflags.MaxBytes {
			errs = append(errs, fmt.Errorf("a size is %d: want 0 to 16 GiB", size))
		}
	}
	if !p.DType.HasArithmetic() {
		errs = append(errs, fmt.Errorf("Plan.DType is %v: want %s", p.DType, strings.Join(benchflags.DTypes(), ", ")))
	}
	if p.Op > collective.Product {
		errs = append(errs, fmt.Errorf("Plan.Op is %d: want %s", p.Op, strings.Join(benchflags.Ops(), ", ")))
	}
	if p.InPlace && p.Collective != "allreduce" {
		errs = append(errs, errors.New("Plan.InPlace is only for allreduce"))
	}
	if p.Iterations < 0 {
		errs = append(errs, fmt.Errorf("Plan.Iterations is %d: want 0 or more", p.Iterations))
	}
	return errors.Join(errs...)
}

func unknownCollective(name string) error {
	return fmt.Errorf("the collective is %q: want %s", name, strings.Join(Collectives(), ", "))
}
