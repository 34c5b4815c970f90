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

	var answer int
	answerVar := vars.New("answer") // stands for answer, which the engine never sees
	compute := func(context.Context) error {
		answer = 6 * 7
		return nil
	}
	e.Push(ctx, ops.Op{Name: "compute", Run: compute}, vars.Overwrite(answerVar))

	if err := e.Wait(ctx, answerVar); err != nil {
		log.Fatal(err)
	}
	fmt.Println("the answer is", answer)

	if err := e.Close(ctx); err != nil {
		log.Fatal(err)
	}
}
