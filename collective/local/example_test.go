package local_test

import (
	"context"
	"fmt"
	"sync"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/tensor"
)

// New is for a program that starts the ranks' goroutines itself.
func ExampleNew() {
	var ranks sync.WaitGroup
	for rank, end := range local.New(3) {
		ranks.Go(func() {
			g := collective.New(end)
			defer g.Close()
			x := []int32{int32(rank + 1)}
			if err := g.AllReduce(context.Background(), tensor.BufferOf(x), tensor.BufferOf(x), collective.Sum); rank == 0 {
				fmt.Println(x, err)
			}
		})
	}
	ranks.Wait()
	// Output: [6] <nil>
}
