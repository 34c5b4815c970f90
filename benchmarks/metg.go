package benchmarks

import (
	"errors"
	"fmt"
	"time"

	"github.com/varflow/varflow/benchmarks/internal/grain"
)

// ErrNoMETG says that a scheduler cannot keep its workers busy on a workload, even with ops of half a millisecond.
var ErrNoMETG = errors.New("no length of op reaches the efficiency")

// METG returns the minimum effective task granularity: the shortest op with which s spends 80% of the workers' time on
// the ops' work. It replaces the work of w's ops with its own. The usual workload is [Stencil].
func METG(s Scheduler, w Workload, workers int) (time.Duration, error) {
	return METGAt(s, w, workers, grain.Efficiency)
}

// METGAt is [METG] for another efficiency, which lies between 0 and 1. Task Bench's is 0.5.
func METGAt(s Scheduler, w Workload, workers int, efficiency float64) (time.Duration, error) {
	if !(efficiency > 0 && efficiency < 1) {
		return 0, fmt.Errorf("an efficiency of %v: want more than 0 and less than 1", efficiency)
	}
	step := grain.StepTime()
	metg, err := grain.SearchAt(efficiency, func(length time.Duration) (float64, error) {
		steps := int(float64(length) / step)
		result, err := Measure(s, w.Doing(func() { grain.Spin(steps) }), workers, grain.Ops(length))
		return float64(length) / (result.NsPerOp * float64(workers)), err
	})
	if err == nil && metg == 0 {
		err = ErrNoMETG
	}
	return metg, err
}
