package conformance_test

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/testutil/conformance"
)

func ExampleCase_Run() {
	for _, c := range conformance.Cases()[:2] {
		if c.Skip(2, conformance.Options{}) == "" {
			fmt.Println(c.Name, c.Run(context.Background(), local.Open, 2, conformance.Options{}))
		}
	}
	// Output:
	// door/order <nil>
	// door/empty <nil>
}
