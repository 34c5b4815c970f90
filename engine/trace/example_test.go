package trace_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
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
