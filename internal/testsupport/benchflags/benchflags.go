package benchflags

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/launch/setting"
	"github.com/varflow/varflow/tensor"
)

// MaxBytes keeps a slip of the finger from taking the machine's memory.
const MaxBytes = 16 << 30

// Each command defines --sizes itself, because package flag has no lists.
const (
	DefaultSizes = "8,1K,64K,1M,16M,64M"
	SizesUsage   = "sizes in bytes, with K, M or G for powers of 1024"
)

// Flags are what the user has typed.
type Flags struct {
	Sizes      []string
	DType, Op  string
	InPlace    bool
	Iterations int
}

// FlagSet is that of package flag, or cobra's.
type FlagSet interface {
	StringVar(p *string, name, value, usage string)
	BoolVar(p *bool, name string, value bool, usage string)
	IntVar(p *int, name string, value int, usage string)
}

// Define defines all flags but --sizes.
func (f *Flags) Define(set FlagSet) {
	set.StringVar(&f.DType, "dtype", "float32", "type of the elements")
	set.StringVar(&f.Op, "op", "sum", "sum, average, min, max or product")
	set.BoolVar(&f.InPlace, "in-place", false, "let dst be src, in allreduce")
	set.IntVar(&f.Iterations, "iterations", 0, "timed calls for each size (default: fewer as the size grows, for at most about 2 s)")
}

// Plan converts to timing.Plan, which cannot be named here because its package imports this one.
type Plan struct {
	Collective string
	Sizes      []int
	DType      tensor.DType
	Op         collective.ReduceOp
	InPlace    bool
	Iterations int
}

// Plan returns the plan for a collective, or an error that names each flag that is wrong.
func (f *Flags) Plan(collectiveName string) (Plan, error) {
	dtype, dtypeErr := byName("--dtype", f.DType, tensor.F16, tensor.I64)
	op, opErr := byName("--op", f.Op, collective.Sum, collective.Product)
	plan := Plan{Collective: collectiveName, DType: dtype, Op: op, InPlace: f.InPlace, Iterations: f.Iterations}
	errs := []error{dtypeErr, opErr}
	for _, text := range f.Sizes {
		size, err := parseSize(text)
		plan.Sizes = append(plan.Sizes, size)
		errs = append(errs, err)
	}
	if f.Iterations < 0 {
		errs = append(errs, fmt.Errorf("--iterations is %d", f.Iterations))
	}
	if f.InPlace && collectiveName != "allreduce" {
		errs = append(errs, errors.New("--in-place is only for allreduce"))
	}
	return plan, errors.Join(errs...)
}

// DTypes lists the values of --dtype.
func DTypes() []string { return names(tensor.F16, tensor.I64) }

// Ops lists the values of --op.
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
	if size, err := setting.Bytes(text); err == nil && int64(size) <= MaxBytes {
		return size, nil
	}
	return 0, fmt.Errorf("%q is not a size from 0 to 16G, such as 8, 64K or 1M", text)
}
