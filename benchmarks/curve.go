package benchmarks

import (
	"encoding/csv"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/varflow/varflow/benchmarks/internal/grain"
)

// Curve is the efficiency of one scheduler on one workload, against the length of an op.
type Curve struct {
	Workload, Scheduler string
	Workers             int
	// Points is in the order of their lengths, from the shortest up.
	Points []CurvePoint
}

// CurvePoint is the share of the workers' time that goes to the ops' work, when an op has this mean length. Noise can lift
// it a little above 1.
type CurvePoint struct {
	Length     time.Duration
	Efficiency float64
}

// MeasureCurve measures s with ops that do this work, at lengths that double from 31 ns to 512 µs. That takes a few
// seconds. It treats w as [METG] does, and fails for a wrong scheduler as [Measure] does.
//
// Memory-bound work is timed with all the workers streaming at once, so the limit of the memory's bandwidth does not
// count against the scheduler.
func MeasureCurve(s Scheduler, w Workload, workers int, work Work) (Curve, error) {
	efficiencyAt, err := efficiencyMeter(s, w, workers, work)
	if err != nil {
		return Curve{}, err
	}
	curve := Curve{Workload: w.Name, Scheduler: s.Name, Workers: workers}
	for _, length := range grain.Lengths() {
		efficiency, err := efficiencyAt(length)
		if err != nil {
			return Curve{}, err
		}
		curve.Points = append(curve.Points, CurvePoint{length, efficiency})
	}
	return curve, nil
}

// METGAt returns the length at which the curve first reaches an efficiency, interpolated between two points, or
// [ErrNoMETG]. Task Bench gives it for 0.5, and the function [METG] for 0.8.
func (c Curve) METGAt(efficiency float64) (time.Duration, error) {
	if err := checkEfficiency(efficiency); err != nil {
		return 0, err
	}
	switch i := slices.IndexFunc(c.Points, func(p CurvePoint) bool { return p.Efficiency >= efficiency }); i {
	case -1:
		return 0, ErrNoMETG
	case 0:
		return c.Points[0].Length, nil
	default:
		return grain.Interpolate(efficiency, grain.Sample(c.Points[i-1]), grain.Sample(c.Points[i])), nil
	}
}

// WriteCurves writes a CSV table with a row for each point, which the command benchmarks/chart draws. Its columns are
// workload, scheduler, workers, length_ns and efficiency.
func WriteCurves(out io.Writer, curves ...Curve) error {
	rows := [][]string{{"workload", "scheduler", "workers", "length_ns", "efficiency"}}
	for _, c := range curves {
		for _, p := range c.Points {
			rows = append(rows, []string{
				c.Workload, c.Scheduler, strconv.Itoa(c.Workers),
				strconv.FormatInt(p.Length.Nanoseconds(), 10), strconv.FormatFloat(p.Efficiency, 'f', 4, 64),
			})
		}
	}
	return csv.NewWriter(out).WriteAll(rows)
}
