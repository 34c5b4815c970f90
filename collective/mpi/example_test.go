package mpi_test

import (
	"context"
	"fmt"
	"log"

	"github.com/varflow/varflow/collective"
	_ "github.com/varflow/varflow/collective/mpi"
	"github.com/varflow/varflow/tensor"
)

// With the blank import, this program spans the ranks that mpirun starts. Alone, it is a group of one.
func Example() {
	ctx := context.Background()
	g, err := collective.Init(ctx, collective.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	count := []int32{1}
	err = g.AllReduce(ctx, tensor.BufferOf(count), tensor.BufferOf(count), collective.Sum)
	fmt.Println(count[0], "of", g.Size(), err)
	// Output: 1 of 1 <nil>
}
