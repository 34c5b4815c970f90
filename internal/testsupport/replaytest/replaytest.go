package replaytest

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Record returns the Replay of what push pushes. The test fails if that cannot be recorded, or if recording it pushes
// anything, so no other goroutine may push to e meanwhile.
func Record(t testing.TB, e *engine.Engine, push func(context.Context)) (replay func(context.Context)) {
	t.Helper()
	before := e.Stats().Pushed
	graph, err := e.Record(t.Context(), func(ctx context.Context) error {
		push(ctx)
		return nil
	})
	if !assert.NoError(t, err) {
		return push // so that the other ranks of the test do not wait for this one
	}
	assert.Equal(t, before, e.Stats().Pushed, "recording has pushed ops")
	return graph.Replay
}

// RecordIf is [Record] if replays is true, and otherwise returns push.
func RecordIf(t testing.TB, replays bool, e *engine.Engine, push func(context.Context)) func(context.Context) {
	t.Helper()
	if replays {
		return Record(t, e, push)
	}
	return push
}

// Refused checks that call fails when it is recorded, with an error that has its name, and that Record fails too
// though that error is dropped.
func Refused(t testing.TB, e *engine.Engine, name string, call func(context.Context) error) {
	t.Helper()
	_, err := e.Record(t.Context(), func(ctx context.Context) error {
		assert.ErrorContains(t, call(ctx), name+" cannot be recorded")
		return nil
	})
	assert.ErrorContains(t, err, name+" cannot be recorded")
}

// Hold keeps the later ops on v from running until release is called, so that the replays pushed meanwhile overlap.
func Hold(ctx context.Context, e *engine.Engine, v vars.Ref) (release func()) {
	released := make(chan struct{})
	e.Push(ctx, ops.Op{Name: "hold", Async: func(_ context.Context, done callback.Done) {
		callback.Go(done, func() error {
			<-released
			return nil
		})
	}}, vars.Update(v))
	return func() { close(released) }
}

// History collects what a program's tensors held, at places in push order. The zero value is empty.
type History struct{ lines []*string }

// Note pushes an op for each tensor that notes its version, and its bits or its error.
func (h *History) Note(ctx context.Context, e *engine.Engine, tensors ...*tensor.Tensor) {
	for _, x := range tensors {
		line := new(string)
		h.lines = append(h.lines, line)
		e.Push(ctx, ops.Op{Name: "note", Always: true, Run: func(ctx context.Context) error {
			*line = fmt.Sprintf("%v, version %d: ", x, vars.Of(x).Version())
			if err := ops.InputErr(ctx); err != nil {
				*line += err.Error()
			} else {
				*line += fmt.Sprintf("%x", x.Buffer().Bytes())
			}
			return nil
		}}, vars.Read(x))
	}
}

// Finish waits for all ops, and returns the notes, followed by the failures that no wait has returned.
func (h *History) Finish(ctx context.Context, e *engine.Engine) (lines []string) {
	err := e.WaitAll(ctx)
	for _, line := range h.lines {
		lines = append(lines, *line)
	}
	return append(lines, fmt.Sprint("failures: ", err))
}
