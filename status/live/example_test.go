package live_test

import (
	"context"
	"fmt"
	"log"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
)

func Example() {
	ctx := context.Background()
	e, err := engine.New(engine.Config{})
	if err != nil {
		log.Fatal(err)
	}
	started, release := make(chan struct{}), make(chan struct{})
	e.Push(ctx, ops.Op{Name: "load batch", Run: func(context.Context) error {
		close(started)
		<-release
		return nil
	}})
	<-started

	for _, w := range e.Status().Waits {
		fmt.Println(w.Name, w.Phase) // load batch running
	}

	close(release)
	fmt.Println(e.Close(ctx), e.Status().State)
	// Output:
	// load batch running
	// <nil> closed
}
