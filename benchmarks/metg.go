package benchmarks

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/varflow/varflow/benchmarks/internal/grain"
)

// ErrNoMETG says that a scheduler cannot keep its workers busy on a workload, even with ops of half a millisecond.
var ErrNoMETG = errors.New("no length of op reaches the efficiency")

// METG returns the minimum effective task granularity: the shortest op with which s spends 80% of the workers' time on
// the ops' work. It replaces the work of w's ops with its own, and puts them all in the default pool. The usual workload is
// [Stencil]. It fails for a wrong scheduler as [Measure] does.
func METG(s Scheduler, w Workload, workers int) (time.Duration, error) {
	return METGAt(s, w, workers, grain.Efficiency)
}

// METGAt is [METG] for another efficiency, which lies between 0 and 1. Task Bench's is 0.5. For other [Work], see
// [MeasureCurve].
func METGAt(s Scheduler, w Workload, workers int, efficiency float64) (time.Duration, error) {
	if err := checkEfficiency(efficiency); err != nil {
		return 0, err
	}
	efficiencyAt, err := efficiencyMeter(s, w, workers, Work{})
	if err != nil {
		return 0, err
	}
	return searchMETG(efficiency, efficiencyAt)
}

func checkEfficiency(efficiency float64) error {
	if !(efficiency > 0 && efficiency < 1) {
		return fmt.Errorf("an efficiency of %v: want more than 0 and less than 1", efficiency)
	}
	return nil
}

// efficiencyFunc measures the share of the workers' time that goes to the work of ops of one length.
type efficiencyFunc func(length time.Duration) (float64, error)

func searchMETG(efficiency float64, efficiencyAt efficiencyFunc) (time.Duration, error) {
	metg, err := grain.SearchAt(efficiency, efficiencyAt)
	if err == nil && metg == 0 {
		err = ErrNoMETG
	}
	return metg, err
}

// efficiencyMeter checks s once, and returns a function that measures it at any length, in a tenth of a second or so.
func efficiencyMeter(s Scheduler, w Workload, workers int, work Work) (efficiencyFunc, error) {
	if err := work.check(); err != nil {
		return nil, err
	}
	if err := CheckOrder(s, w, workers, orderCheckOps); err != nil {
		return nil, err
	}
	// The workers of other pools would do work that the efficiency does not charge for.
	w.Ops, w.Pools = slices.Clone(w.Ops), nil
	for i := range w.Ops {
		w.Ops[i].Pool = ""
	}
	calibrated := work.calibrate(workers)
	// More cores get more ops, or the run's ragged beginning and end would count against the scheduler.
	scale := max(min(workers, runtime.GOMAXPROCS(0))/2, 1)
	return func(length time.Duration) (float64, error) {
		n := scale * grain.Ops(length)
		// Only whole rounds of uneven ops have the mean length, so a round that is too long is cut first.
		cut := w
		cut.Ops = w.Ops[:min(n, len(w.Ops))]
		result, err := measureInOrder(s, calibrated.apply(cut, length), workers, cut.wholeRounds(n))
		return float64(length) / (result.NsPerOp * float64(workers)), err
	}, nil
}
