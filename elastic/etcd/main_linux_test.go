package etcd_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// The tests start this binary as the ranks of a job, which adds up the numbers from 0, a batch in each step. So the total
// tells whether a step has been lost or repeated. The tests steer the ranks through files in a folder.
const (
	folderVariable = "TEST_JOB_FOLDER"
	// finishFile ends the job. markFile makes each rank say so once it has taken steps for two lives of a lease more.
	finishFile, markFile = "finish", "mark"

	batch       = 12
	peerTimeout = 2 * time.Second
)

func TestMain(m *testing.M) {
	if ranktest.Role() == "" {
		// The tests mostly wait for leases, so more of them than there are processors can run at once.
		if err := flag.Set("test.parallel", "8"); err != nil {
			panic(err)
		}
		goleak.VerifyTestMain(m)
	}
	if err := runRank(os.Getenv(folderVariable)); err != nil {
		fmt.Println("outcome:", err)
		os.Exit(1)
	}
	fmt.Println("outcome: finished")
}

// rank has a state of two numbers: the total, and how many ranks have seen finishFile.
type rank struct {
	engine *engine.Engine
	state  *tensor.Tensor
	folder string
	marked time.Time
}

func runRank(folder string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	r := &rank{engine: must(engine.New(engine.Config{})), state: tensor.New[int64](2), folder: folder}
	defer r.engine.Close(context.Background())
	cfg := elastic.Config{
		State: map[string]*tensor.Tensor{"state": r.state}, CheckpointDir: filepath.Join(folder, "checkpoints"), CheckpointEvery: 10,
	}
	return elastic.Run(ctx, r.engine, cfg, r.train)
}

func (r *rank) sees(file string) bool {
	_, err := os.Stat(filepath.Join(r.folder, file))
	return err == nil
}

func (r *rank) train(ctx context.Context, v *elastic.View) error {
	for step := v.Step(); ; step++ {
		state, count := tensor.Data[int64](r.state), int64(step*batch)
		if want := count * (count - 1) / 2; state[0] != want {
			fmt.Printf("wrong total: %d before step %d, and not %d\n", state[0], step, want)
			os.Exit(2)
		}
		if state[1] > 0 {
			return nil
		}
		if err := r.takeStep(ctx, v, step); err != nil {
			return err
		}
		if step == v.Step() {
			fmt.Printf("a view of %d has taken step %d in process %d at %d\n", v.Size(), step, os.Getpid(), time.Now().UnixMicro())
		}
		if r.marked.IsZero() && r.sees(markFile) {
			r.marked = time.Now()
		} else if !r.marked.IsZero() && time.Since(r.marked) > 2*peerTimeout {
			fmt.Println("steps have gone on")
			r.marked = time.Now()
		}
		time.Sleep(5 * time.Millisecond) // This stands for the work, and leaves the processors to other tests.
	}
}

func (r *rank) takeStep(ctx context.Context, v *elastic.View, step int) error {
	share := make([]int64, 2)
	for i := v.Rank(); i < batch; i += v.Size() {
		share[0] += int64(step*batch + i)
	}
	if r.sees(finishFile) {
		share[1] = 1
	}
	sum := tensor.Wrap(share)
	v.Session().AllReduce(ctx, "sum", sum, sum, collective.Sum)
	result := v.Commit(ctx, func(p ops.Pusher) {
		p.Push(ctx, ops.Op{Name: "add", Run: func(context.Context) error {
			for i, value := range share {
				tensor.Data[int64](r.state)[i] += value
			}
			return nil
		}}, vars.Read(sum), vars.Write(r.state))
	}, sum)
	return r.engine.Wait(ctx, result, r.state)
}
