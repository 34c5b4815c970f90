package benchmarks_test

import (
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/varflow/varflow/benchmarks"
)

var errGroup = benchmarks.Scheduler{Name: "errgroup", Start: startErrGroup}

func startErrGroup(w benchmarks.Workload, workers int) (benchmarks.Runner, error) {
	g := new(errgroup.Group)
	g.SetLimit(workers)
	submit := func(task func()) error {
		g.Go(func() error { task(); return nil })
		return nil
	}
	return benchmarks.NewTracker(w, benchmarks.TaskQueue{Submit: submit, Close: g.Wait})
}

func ExampleNewTracker() {
	fmt.Println(benchmarks.CheckOrder(errGroup, benchmarks.Fan(), 1, 1000))
	// Output: <nil>
}
