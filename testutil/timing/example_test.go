package timing_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/testutil/timing"
)

func ExampleRun() {
	var table strings.Builder
	plan := timing.Plan{Collective: "allreduce", Sizes: []int{1 << 10, 64 << 10}, Iterations: 10}
	err := collective.RunLocal(context.Background(), 2, func(ctx context.Context, g *collective.Group) error {
		return timing.Run(ctx, g, plan, &table)
	})
	title, _, _ := strings.Cut(table.String(), "\n") // The times vary.
	fmt.Println(title, err)
	// Output: # allreduce of float32 on 2 ranks, back end local <nil>
}
