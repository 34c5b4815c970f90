package horovod

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/comm/fault"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// request is what a caller asks for. It is filled in where it will stay: in a call, or by itself as a template, of which
// any number of calls are copies. Its slices are its own, and nothing changes them once it is filled in.
type request struct {
	address
	signature
	priority int
	call     *call // that holds it, or nil in a template

	dsts, srcs []*tensor.Tensor
	output     *Output
	counts     []int
	over       []vars.Ref    // what a barrier writes
	invalid    error         // it is a wrong call, which fails on all ranks
	onComplete callback.Done // is told how the op has ended

	// An Optimizer's calls have these.
	extraAccess []vars.Access // what the op declares beside its tensors
	// atTurn runs at the op's turn, if its inputs are good. Its error is contributed in place of data.
	atTurn func(ctx context.Context) error
	// report is given the outcome before the op ends, and the op itself then does not fail, unless the engine refuses
	// it. It is called once, and must not block.
	report func(err error)

	// room is the memory of the slices in a request of one tensor.
	room struct {
		dst, src [1]*tensor.Tensor
		layout   [1]layout
		shape    [4]int
	}
}

// address says which calls of other ranks a call meets.
type address struct {
	name string
	role role
	peer int // of a sender or a receiver
}

type role uint8

const (
	amongAll role = iota
	sender
	receiver
)

// newTemplate returns a request that belongs to no call.
func newTemplate(to address, k kind, opts []Option) *request {
	r := new(request)
	r.start(to, k, opts)
	return r
}

// start begins to fill in a request that is empty.
func (r *request) start(to address, k kind, opts []Option) {
	r.address, r.kind, r.prescale, r.postscale = to, k, 1, 1
	for _, opt := range opts {
		if opt != nil {
			opt(r)
		}
	}
	if k != kindAllReduce && (r.scaled() || r.wire != 0) {
		r.invalidate("only an all-reduce can be scaled or compressed")
	}
}

func (r *request) setDst(t *tensor.Tensor) { r.dsts = append(r.room.dst[:0], t) }

func (r *request) setSrc(t *tensor.Tensor) { r.srcs = append(r.room.src[:0], t) }

// setLayouts has the ranks agree on the dtypes and shapes of these tensors. It leaves a nil one to the engine, which
// refuses the op.
func (r *request) setLayouts(tensors ...*tensor.Tensor) {
	r.layouts = slices.Grow(r.room.layout[:0], len(tensors))
	shapes := slices.Grow(r.room.shape[:0], 2*len(tensors))
	for _, t := range tensors {
		if t == nil {
			continue
		}
		from := len(shapes)
		shapes = append(shapes, t.Shape()...)
		if r.kind.ragged() && len(shapes) > from {
			shapes[from] = 0
		}
		r.layouts = append(r.layouts, layout{t.DType(), slices.Clip(shapes[from:])})
	}
}

// appendAccesses appends what the request's op declares.
func (r *request) appendAccesses(access []vars.Access) []vars.Access {
	access = append(access, r.extraAccess...)
	if slices.Equal(r.dsts, r.srcs) { // in place, where one access says the same as two
		for _, t := range r.dsts {
			access = append(access, vars.Write(t))
		}
	} else {
		for _, t := range r.srcs {
			access = append(access, vars.Read(t))
		}
		for _, t := range r.dsts {
			access = append(access, vars.Overwrite(t))
		}
	}
	for _, v := range r.over {
		access = append(access, vars.Write(v))
	}
	if r.kind.sized() {
		access = append(access, vars.Overwrite(r.output))
	}
	return access
}

// faultAt returns the error to contribute in place of data, if there is one, when the op has its turn.
func (r *request) faultAt(ctx context.Context) error {
	if err := cmp.Or(r.invalid, fault.OfInput(ops.InputErr(ctx))); err != nil {
		return err
	}
	if err := staging.PrepareTensors(r.srcs...); err != nil {
		return err
	}
	if err := staging.PrepareTensors(r.dsts...); err != nil || r.atTurn == nil {
		return err
	}
	return r.atTurn(ctx)
}

func (r *request) hasDeviceTensors() bool {
	return staging.AnyOnDevice(r.srcs...) || staging.AnyOnDevice(r.dsts...)
}

// invalidate makes the call a wrong one, which fails on all ranks. The first reason counts.
func (r *request) invalidate(format string, args ...any) {
	if r.invalid == nil {
		r.invalid = fmt.Errorf("%w: %s", collective.ErrMismatch, fmt.Sprintf(format, args...))
	}
}

// needLike invalidates a call with a dst that lacks the dtype and shape of src. It leaves a nil dst to the engine, which refuses the op.
func (r *request) needLike(dst, src *tensor.Tensor) {
	if dst != nil && !dst.Like(src) {
		r.invalidate("dst is %v, and has to be %v", dst, src)
	}
}

// needArithmetic invalidates a call with a tensor whose elements cannot be reduced. It leaves a nil tensor to the engine.
func (r *request) needArithmetic(t *tensor.Tensor) {
	if t != nil && !t.DType().HasArithmetic() {
		r.invalidate("%v of %v: the dtype has no arithmetic", r.kind, t)
	}
}

// rows returns the first dimension of t, and tells whether it has one.
func (r *request) rows(t *tensor.Tensor) (n int, ok bool) {
	if t == nil || len(t.Shape()) == 0 {
		r.invalidate("%v has no rows", t)
		return 0, false
	}
	return t.Shape()[0], true
}
