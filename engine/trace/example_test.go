package trace_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/ops"
)

func ExampleProfiler() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})
	defer e.Close(ctx)
	file := new(bytes.Buffer)
	train := func() { _ = e.Do(ctx, func(context.Context) error { return nil }) }

	profiler := trace.New(e, trace.Config{})
	profiler.Start()
	train()
	profiler.Stop()
	summary := profiler.Trace().Summary()
	err := profiler.Dump(file) // open it in Perfetto

	fmt.Println(strings.HasPrefix(summary, "1 op"), json.Valid(file.Bytes()), err)
	// Output: true true <nil>
}

// A profiler that keeps the last ops can stay on for a whole job, and says how that has failed.
func ExampleConfig_keepLast() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})
	defer e.Close(ctx)
	train := func() {
		e.Push(ctx, ops.Op{Name: "backward", Run: func(context.Context) error { return errors.New("not finite") }})
	}

	profiler := trace.New(e, trace.Config{KeepLast: true})
	profiler.Start()
	train()
	if err := e.WaitAll(ctx); err != nil {
		for _, ev := range profiler.Trace().Events {
			fmt.Println(ev.Outcome, ev.Err)
		}
	}
	// Output: failed op "backward": not finite
}
