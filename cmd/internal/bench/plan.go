package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/setting"
	"github.com/varflow/varflow/tensor"
)

// Plan is what the user asks for.
type Plan struct {
	Collective string
	Sizes      []string
	DType, Op  string
	InPlace    bool
	Iterations int
}

// maxBytes keeps a slip of the finger from taking the machine's memory.
const maxBytes = 16 << 30

// Prepare checks the plan, and returns what each rank runs. Rank 0 writes the table to out.
func (p Plan) Prepare(out io.Writer) (func(context.Context, *collective.Group) error, error) {
	dtype, err1 := byName("--dtype", p.DType, tensor.F16, tensor.I64)
	op, err2 := byName("--op", p.Op, collective.Sum, collective.Product)
	errs := []error{err1, err2}
	var sizes []int
	for _, text := range p.Sizes {
		size, err := parseSize(text)
		sizes, errs = append(sizes, size), append(errs, err)
	}
	if p.Iterations < 0 {
		errs = append(errs, fmt.Errorf("--iterations is %d", p.Iterations))
	}
	if p.InPlace && p.Collective != "allreduce" {
		errs = append(errs, errors.New("--in-place is only for allreduce"))
	}
	return func(ctx context.Context, g *collective.Group) error {
		r := &run{Plan: p, g: g, dtype: dtype, op: op, out: io.Discard}
		if g.Rank() == 0 {
			r.out = out
		}
		return r.all(ctx, sizes)
	}, errors.Join(errs...)
}

// DTypes lists the values of Plan.DType.
func DTypes() []string { return names(tensor.F16, tensor.I64) }

// Ops lists the values of Plan.Op.
func Ops() []string { return names(collective.Sum, collective.Product) }

type enum interface {
	~uint8
	fmt.Stringer
}

func names[T enum](first, last T) (all []string) {
	for value := first; value <= last; value++ {
		all = append(all, value.String())
	}
	return all
}

func byName[T enum](flag, name string, first, last T) (T, error) {
	all := names(first, last)
	if i := slices.Index(all, name); i >= 0 {
		return first + T(i), nil
	}
	return 0, fmt.Errorf("%s is %q: want %s", flag, name, strings.Join(all, ", "))
}

func parseSize(text string) (int, error) {
	if size, err := setting.Bytes(text); err == nil && size <= maxBytes {
		return size, nil
	}
	return 0, fmt.Errorf("%q is not a size from 0 to 16G, such as 8, 64K or 1M", text)
}
