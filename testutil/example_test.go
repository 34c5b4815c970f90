package testutil_test

import (
	"context"
	"fmt"
	"sync"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/testutil"
)

func ExampleInject() {
	var ranks sync.WaitGroup
	for rank, end := range local.New(2) {
		ranks.Go(func() {
			g := collective.New(testutil.Inject(end, 1, testutil.Fault{Kind: testutil.Cut, Rank: 1, Call: 2}))
			defer g.Close()
			ctx := context.Background()
			if first, second := g.Barrier(ctx), g.Barrier(ctx); rank == 0 {
				fmt.Println(first, "|", second)
			}
		})
	}
	ranks.Wait()
	// Output: <nil> | rank 1: rank lost: injected fault
}
