package modelstore

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/kvstore/modelstore/internal/format"
	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
	"github.com/varflow/varflow/tensor"
)

// maxListedMisfits bounds the length of an error.
const maxListedMisfits = 100

// fitting works out how a file fills live tensors, or why it cannot.
type fitting struct {
	reader   *format.Reader
	requests []format.Request
	zeros    []tensor.Buffer // state that the file lacks, and for which zeros are right
	misfits  []string
}

// target is a live tensor, and where the file has its bytes.
type target struct {
	format.Request
	missing bool
	start   uintptr // in its staging.Space
}

func (t target) end() uintptr { return t.start + uintptr(t.Into.Len()) }

// fit takes tensors that have been prepared. It fails only if it cannot read the file. What does not fit is for
// [fitting.mismatch] to report.
func fit(r *format.Reader, tensors map[string]*tensor.Tensor, rowRanges map[string]rowRange) (*fitting, error) {
	f := &fitting{reader: r, requests: make([]format.Request, 0, len(tensors))}
	targets := map[staging.Space][]target{{}: make([]target, 0, len(tensors))}
	for name, t := range tensors {
		b, sharded := rowRanges[name]
		if !sharded {
			b.Global = safetensors.LayoutOf(t)
		}
		stored, present := r.Layout(name)
		switch {
		case !present && stepper.IsOptional(name):
			f.zeros = append(f.zeros, t.Buffer())
		case !present || stored.Equal(b.Global):
			request := format.Request{Name: name, Offset: b.Offset, Into: staging.As(tensor.U8, t.Buffer())}
			space, start := staging.Position(t.Buffer())
			targets[space] = append(targets[space], target{request, !present, start})
		case sharded:
			f.misfit("%q is %v in the file, and the ranks' rows make %v", name, stored, b.Global)
		default:
			f.misfit("%q is %v in the file, not %v", name, stored, b.Global)
		}
	}
	f.findStrayState(tensors)
	for _, inOneSpace := range targets {
		if err := f.addTargets(inOneSpace); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func (f *fitting) misfit(what string, args ...any) {
	f.misfits = append(f.misfits, fmt.Sprintf(what, args...))
}

// findStrayState refuses the state of another optimizer, such as Adam's two moments where SGD has one. Any other tensor
// that is not asked for is left out, so that a server can take the weights alone. Algorithms that keep the same
// tensors, such as Adam and AdamW, cannot be told apart.
func (f *fitting) findStrayState(tensors map[string]*tensor.Tensor) {
	for name := range f.reader.Layouts() {
		key, isState := stepper.StateKey(name)
		isNeeded := isState && !stepper.IsOptional(name) && tensors[stepper.StateName(key, 0)] != nil
		if isNeeded && tensors[name] == nil {
			f.misfit("%q is in the file, and this optimizer keeps no such state", name)
		}
	}
}

// addTargets requests each byte of memory once, though tensors may share some, as tied weights do. The file must have the
// same values under both names, or only one of the names, which is how other tools save tied weights.
func (f *fitting) addTargets(targets []target) error {
	slices.SortFunc(targets, func(a, b target) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return cmp.Or(cmp.Compare(b.end(), a.end()), missingLast(a, b), cmp.Compare(a.Name, b.Name))
	})
	var farthest target // of those so far that the file has
	for _, t := range targets {
		shared := 0
		if t.start < farthest.end() {
			shared = int(min(t.end(), farthest.end()) - t.start)
		}
		if t.missing {
			if shared == 0 || shared < t.Into.Len() {
				f.misfit("%q is missing", t.Name)
			}
			continue
		}
		if shared > 0 {
			other := format.Request{Name: farthest.Name, Offset: farthest.Offset + int(t.start-farthest.start)}
			if err := f.compare(t.Request, other, shared); err != nil {
				return err
			}
		}
		f.requests = append(f.requests, format.Request{Name: t.Name, Offset: t.Offset + shared, Into: t.Into.Slice(shared, t.Into.Len())})
		if t.end() > farthest.end() {
			farthest = t
		}
	}
	return nil
}

func missingLast(a, b target) int {
	switch {
	case a.missing == b.missing:
		return 0
	case a.missing:
		return 1
	default:
		return -1
	}
}

// compare notes a misfit unless the file has the same n bytes at a and at b.
func (f *fitting) compare(a, b format.Request, n int) error {
	const pieceBytes = 4 << 20
	roomA, roomB := make([]byte, min(n, pieceBytes)), make([]byte, min(n, pieceBytes))
	for ; n > 0; n -= pieceBytes {
		a.Into, b.Into = tensor.BufferOf(roomA[:min(n, pieceBytes)]), tensor.BufferOf(roomB[:min(n, pieceBytes)])
		plan, err := f.reader.Plan([]format.Request{a, b})
		if err == nil {
			err = plan.Read(context.Background())
		}
		if err != nil {
			return err
		}
		if !bytes.Equal(a.Into.Bytes(), b.Into.Bytes()) {
			f.misfit("%q and %q share their memory, and differ in the file", b.Name, a.Name)
			return nil
		}
		a.Offset += pieceBytes
		b.Offset += pieceBytes
	}
	return nil
}

// mismatch returns an error that lists what does not fit, or nil.
func (f *fitting) mismatch(path string) error {
	if len(f.misfits) == 0 {
		return nil
	}
	slices.Sort(f.misfits)
	listed := f.misfits
	if more := len(listed) - maxListedMisfits; more > 0 {
		listed = append(listed[:maxListedMisfits:maxListedMisfits], fmt.Sprintf("and %d more", more))
	}
	return fmt.Errorf("%w: %s does not fit the tensors: %s", collective.ErrMismatch, path, strings.Join(listed, "; "))
}
