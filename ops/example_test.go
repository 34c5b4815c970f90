package ops_test

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func ExampleOp_async() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})
	defer e.Close(ctx)

	batch := vars.New("batch")
	e.Push(ctx, ops.Op{Name: "load", Async: func(_ context.Context, done callback.Done) {
		callback.Go(done, func() error { return io.ErrUnexpectedEOF }) // the worker is free meanwhile
	}}, vars.Overwrite(batch))

	if failure, ok := errors.AsType[*ops.Error](e.Wait(ctx, batch)); ok {
		fmt.Println(failure.Op, "|", failure.Err)
	}
	// Output: load | unexpected EOF
}

func ExampleInputErr() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})

	file := vars.New("file")
	e.Push(ctx, ops.Op{Name: "write", Run: func(context.Context) error { return io.ErrShortWrite }}, vars.Write(file))
	e.Push(ctx, ops.Op{Name: "close", Always: true, Run: func(ctx context.Context) error {
		fmt.Println("closing after:", ops.InputErr(ctx))
		return nil
	}}, vars.Write(file))
	fmt.Println("still failed:", e.Close(ctx))
	// Output:
	// closing after: op "write": short write
	// still failed: op "write": short write
}
