package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func work(context.Context) error {
	time.Sleep(5 * time.Millisecond)
	return nil
}

func main() {
	ctx := context.Background()
	e, err := engine.New(engine.Config{})
	if err != nil {
		log.Fatal(err)
	}
	profiler := trace.New(e, trace.Config{})
	profiler.Start()

	batches, weights := []*vars.Var{vars.New("even batch"), vars.New("odd batch")}, vars.New("weights")
	for step := range 3 {
		batch := batches[step%len(batches)]
		e.Push(ctx, ops.Op{Name: "load", Run: work}, vars.Overwrite(batch))
		e.Push(ctx, ops.Op{Name: "train", Run: work}, vars.Read(batch), vars.Update(weights))
	}
	if err := e.Close(ctx); err != nil { // an op enters the trace when it ends
		log.Fatal(err)
	}

	for _, event := range profiler.Trace().Events {
		fmt.Printf("op %d: %-5s after %v\n", event.ID, event.Name, event.After)
	}
	file, err := os.Create("trace.json")
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(profiler.Dump(file), file.Close()); err != nil {
		log.Fatal(err)
	}
}
