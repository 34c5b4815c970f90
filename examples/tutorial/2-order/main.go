package main

import (
	"context"
	"fmt"
	"log"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func main() {
	ctx := context.Background()
	e, err := engine.New(engine.Config{})
	if err != nil {
		log.Fatal(err)
	}
	var x, y int
	xVar, yVar := vars.New("x"), vars.New("y") // they stand for x and y
	setX := func(context.Context) error { x = 6; return nil }
	setY := func(context.Context) error { y = 7; return nil }
	show := func(context.Context) error { fmt.Println("x * y =", x*y); return nil }

	e.Push(ctx, ops.Op{Name: "set x", Run: setX}, vars.Overwrite(xVar))
	e.Push(ctx, ops.Op{Name: "set y", Run: setY}, vars.Overwrite(yVar))            // may run beside "set x"
	e.Push(ctx, ops.Op{Name: "show", Run: show}, vars.Read(xVar), vars.Read(yVar)) // runs after both

	if err := e.Close(ctx); err != nil { // waits for all three
		log.Fatal(err)
	}
}
