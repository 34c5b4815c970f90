package elastic_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/varflow/varflow/collective"
	_ "github.com/varflow/varflow/collective/mpi"
	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/footprint"
	"github.com/varflow/varflow/tensor"
)

// The roles of a process that a test starts.
const (
	untilInputEnds   = "steps until the input of all ranks has ended"
	twentySteps      = "takes twenty steps"
	leavesAtStepFive = "steps until rank 1 leaves"

	checkpointsVariable = "TEST_CHECKPOINTS"

	// usageFormat is how a process answers each line of its input.
	usageFormat = "holds %d bytes, %d goroutines, %d descriptors, %d mappings"
)

func playRole(role string) (status int) {
	e, _ := engine.New(engine.Config{})
	m := newModel(e)
	ctx, leave := context.WithCancel(context.Background())
	defer leave()
	var inputEnded atomic.Int32
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			u := footprint.Measure()
			fmt.Printf(usageFormat+"\n", u.Heap, u.Goroutines, u.Descriptors, u.Mappings)
		}
		inputEnded.Store(1)
	}()

	cfg := elastic.Config{State: m.state(), CheckpointDir: os.Getenv(checkpointsVariable)}
	cfg.State["ballast"] = tensor.New[byte](8 << 20) // so that a kill can fall in a transfer
	err := elastic.Run(ctx, e, cfg, func(ctx context.Context, v *elastic.View) error {
		for step := v.Step(); role != twentySteps || step < 20; step++ {
			if err := e.Wait(ctx, m.pushStep(ctx, v, step)); err != nil {
				return err
			}
			if step == v.Step() {
				fmt.Printf("a view of %d has stepped from %d on\n", v.Size(), step)
			}
			if role == leavesAtStepFive && step == 5 && v.Rank() == 1 {
				leave()
			}
			if role == untilInputEnds && step%16 == 0 {
				ended := []int32{inputEnded.Load()}
				err := v.Session().AllReduceBuffers(ctx, "ended", []tensor.Buffer{tensor.BufferOf(ended)}, collective.Min)
				if err != nil || ended[0] == 1 {
					return err
				}
			}
		}
		return nil
	})
	fmt.Printf("digest %d after %d steps: %v\n", *scalar(m.digest), *scalar(m.count), err)
	if closeErr := e.Close(context.Background()); closeErr != nil || (err != nil && role != leavesAtStepFive) {
		fmt.Println(closeErr)
		return 1
	}
	return 0
}
