package benchmarks

import (
	"errors"
	"time"

	"github.com/varflow/varflow/benchmarks/internal/grain"
)

// ErrNoMETG says that a scheduler cannot keep its workers busy on a workload, even with ops of half a millisecond.
var ErrNoMETG = errors.New("no length of op reaches 80% efficiency")

// METG returns the minimum effective task granularity: the shortest op with which s spends 80% of the workers' time on
// the ops' work. It replaces the work of w's ops with its own. The usual workload is [Stencil].
func METG(s Scheduler, w Workload, workers int) (time.Duration, error) {
	step := grain.StepTime()
	metg, err := grain.Search(func(length time.Duration) (float64, error) {
		steps := int(float64(length) / step)
		result, err := Measure(s, w.Doing(func() { grain.Spin(steps) }), workers, grain.Ops(length))
		return float64(length) / (result.NsPerOp * float64(workers)), err
	})
	if err == nil && metg == 0 {
		err = ErrNoMETG
	}
	return metg, err
}
