package backend_test

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

// loner is the smallest back end: a group of one has nobody to exchange with.
type loner struct{}

func (loner) Rank() int                                                { return 0 }
func (loner) Size() int                                                { return 1 }
func (loner) Exchange(_ context.Context, _, _ []backend.Message) error { return nil }
func (l loner) Split(context.Context, []int) (backend.Backend, error)  { return l, nil }
func (loner) Abort(error)                                              {}
func (loner) Close(error) error                                        { return nil }

func ExampleBackend() {
	g := collective.New(loner{})
	defer g.Close()
	sum := make([]int32, 2)
	err := g.AllReduce(context.Background(), tensor.BufferOf(sum), tensor.BufferOf([]int32{3, 4}), collective.Sum)
	fmt.Println(sum, err)
	// Output: [3 4] <nil>
}

func ExampleEncodeError() {
	sent := backend.EncodeError(backend.Lost(2, io.ErrClosedPipe))
	err := backend.DecodeError(sent)
	fmt.Println(err, "|", errors.Is(err, backend.ErrRankLost), errors.Is(err, io.ErrClosedPipe))
	// Output: rank 2: rank lost: io: read/write on closed pipe | true false
}
