package elastic

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// state is Config.State. It notices a write that is no commit's by push order alone, so it never waits.
type state struct {
	tensors map[string]*tensor.Tensor
	names   []string // sorted
	// pieces is all the data, cut and ordered alike on all ranks, wherever their tensors live.
	pieces   []tensor.Buffer
	onDevice staging.DeviceTensors

	variables  []*stateVariable
	byVariable map[*dep.Var]*stateVariable
}

// stateVariable guards one or more of the tensors.
type stateVariable struct {
	*dep.Var
	name      string    // of the first of them
	lastWrite dep.Stamp // the latest that is accounted for
}

func newState(tensors map[string]*tensor.Tensor) (*state, error) {
	s := &state{tensors: maps.Clone(tensors), names: slices.Sorted(maps.Keys(tensors)), byVariable: map[*dep.Var]*stateVariable{}}
	for _, name := range s.names {
		v := (*dep.Var)(vars.Of(tensors[name]))
		if v == nil {
			return nil, fmt.Errorf("tensor %q of State is nil", name)
		}
		if s.byVariable[v] == nil {
			s.byVariable[v] = &stateVariable{Var: v, name: name}
			s.variables = append(s.variables, s.byVariable[v])
		}
		data := staging.As(tensor.U8, tensors[name].Buffer())
		for from := 0; from < data.Len(); from += pieceBytes {
			s.pieces = append(s.pieces, data.Slice(from, min(from+pieceBytes, data.Len())))
		}
	}
	s.onDevice = staging.DeviceTensorsOf(tensors)
	return s, nil
}

// describe returns a short text that is equal for states that fit each other, wherever they live.
func (s *state) describe() string {
	names, layouts, bytes := sha256.New(), sha256.New(), 0
	for _, name := range s.names {
		fmt.Fprintf(names, "%q", name)
		t := s.tensors[name]
		fmt.Fprintf(layouts, "%v%v", t.DType(), t.Shape())
		bytes += staging.Size(t.Buffer())
	}
	return fmt.Sprintf("%d tensors of %d bytes (names %x, dtypes and shapes %x)", len(s.names), bytes, names.Sum(nil)[:6], layouts.Sum(nil)[:6])
}

// accesses returns one of the given kind for each variable.
func (s *state) accesses(kind func(vars.Ref) vars.Access) []vars.Access {
	accesses := make([]vars.Access, len(s.variables))
	for i, v := range s.variables {
		accesses[i] = kind((*vars.Var)(v.Var))
	}
	return accesses
}

// pieceBytes is small enough for a piece to be hashed while it is still in the cache from being sent or received. It is no more
// than staging.PieceBytes, so a piece on a device is not cut again.
const pieceBytes = 1 << 20

// walk is staging.Scan, which reads buffers, or staging.Overwrite, which overwrites them.
type walk func(ctx context.Context, buffers []tensor.Buffer, visit staging.Visit) error

// visit shows each of the pieces to do in host memory, until that fails. It is for an op that declares the state. Any failure
// but do's is a copyError.
func (s *state) visit(ctx context.Context, through walk, do func(piece []byte) error) error {
	if err := s.onDevice.Prepare(); err != nil {
		return copyError{err}
	}
	var own error
	err := through(ctx, s.pieces, func(_, _ int, piece []byte) error {
		own = do(piece)
		return own
	})
	if err != nil && own == nil {
		return copyError{err}
	}
	return own
}

// hash fails if one of the tensors has, or cannot be read.
func (s *state) hash(ctx context.Context, e *engine.Engine) (uint64, error) {
	hasher := xxh3.New()
	err := e.Do(ctx, func(ctx context.Context) error {
		return s.visit(ctx, staging.Scan, func(piece []byte) error {
			_, _ = hasher.Write(piece) // It cannot fail.
			return nil
		})
	}, s.accesses(vars.Read)...)
	return hasher.Sum64(), err
}

// acceptWrites accounts for all writes that have been pushed.
func (s *state) acceptWrites() {
	for _, v := range s.variables {
		v.lastWrite = v.LastWrite()
	}
}

// checkWrites returns an error if a write has been pushed that is not accounted for.
func (s *state) checkWrites() error {
	for _, v := range s.variables {
		if err := v.checkWrites(); err != nil {
			return err
		}
	}
	return nil
}

func (v *stateVariable) checkWrites() error {
	if v.LastWrite() != v.lastWrite {
		return fmt.Errorf("tensor %q of State has been written outside a commit: push that write through the Pusher of View.Commit", v.name)
	}
	return nil
}
