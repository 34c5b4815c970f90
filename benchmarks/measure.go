package benchmarks

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"
)

// Result is the cost of one op, the final wait included.
type Result struct{ NsPerOp, AllocsPerOp float64 }

// Measure runs n ops of w twice on one runner, and measures the second time.
func Measure(s Scheduler, w Workload, workers, n int) (result Result, err error) {
	if n < 1 {
		return result, fmt.Errorf("%d ops: want at least one", n)
	}
	err = with(s, w, workers, func(r Runner) error {
		if err := drive(r, w, n); err != nil {
			return err
		}
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		start := time.Now()
		err := drive(r, w, n)
		result.NsPerOp = float64(time.Since(start)) / float64(n)
		runtime.ReadMemStats(&after)
		result.AllocsPerOp = float64(after.Mallocs-before.Mallocs) / float64(n)
		return err
	})
	return result, err
}

func with(s Scheduler, w Workload, workers int, use func(Runner) error) error {
	if workers < 1 {
		return fmt.Errorf("%d workers: want at least one", workers)
	}
	if s.Start == nil {
		return fmt.Errorf("the scheduler %q has no Start", s.Name)
	}
	if err := w.check(); err != nil {
		return err
	}
	r, err := s.Start(w, workers)
	if err != nil {
		return err
	}
	return errors.Join(use(r), r.Close())
}

// drive pushes n ops and waits for them.
func drive(r Runner, w Workload, n int) error {
	if r, ok := r.(*replayRunner); ok && !w.Trip && !w.WaitEachRound {
		// A program that replays makes no call for each op, and such calls would be a good part of the time.
		for ; n >= len(w.Ops); n -= len(w.Ops) {
			r.replay()
		}
	}
	for op := 0; n > 0; n-- {
		r.Push(op)
		if op++; op == len(w.Ops) {
			op = 0
		}
		if w.Trip || (w.WaitEachRound && op == 0 && n > 1) {
			if err := r.Wait(); err != nil {
				return err
			}
		}
	}
	return r.Wait()
}

// Latency is the time from a push to the start of its op.
type Latency struct{ P50, P99 time.Duration }

// WakeLatency measures how soon an op starts on workers that have had a millisecond to fall asleep.
func WakeLatency(s Scheduler, workers, samples int) (Latency, error) {
	if samples < 1 {
		return Latency{}, fmt.Errorf("%d samples: want at least one", samples)
	}
	var pushed time.Time
	times := make([]time.Duration, 0, samples)
	err := with(s, Chain().Doing(func() { times = append(times, time.Since(pushed)) }), workers, func(r Runner) error {
		for range samples {
			time.Sleep(time.Millisecond)
			pushed = time.Now()
			r.Push(0)
			if err := r.Wait(); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return Latency{}, err
	}
	slices.Sort(times)
	return Latency{times[samples/2], times[samples*99/100]}, nil
}

// Compare checks and measures each scheduler on w, and writes a table. No schedulers means all of [Schedulers].
func Compare(out io.Writer, w Workload, workers, n int, schedulers ...Scheduler) error {
	if len(schedulers) == 0 {
		schedulers = Schedulers()
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "%s\tns/op\tallocs/op\twake p50\twake p99\tMETG\t\n", w.Name)
	for _, s := range schedulers {
		if err := CheckOrder(s, w, workers, min(n, 10_000)); err != nil {
			return fmt.Errorf("%s: %w", s.Name, err)
		}
		result, err1 := Measure(s, w, workers, n)
		latency, err2 := WakeLatency(s, workers, 200)
		metg, err3 := METG(s, w, workers)
		grain := metg.Round(10 * time.Nanosecond).String()
		if errors.Is(err3, ErrNoMETG) {
			grain, err3 = "none", nil
		}
		if err := errors.Join(err1, err2, err3); err != nil {
			return fmt.Errorf("%s: %w", s.Name, err)
		}
		fmt.Fprintf(table, "%s\t%.0f\t%.2f\t%v\t%v\t%s\t\n", s.Name, result.NsPerOp, result.AllocsPerOp, latency.P50, latency.P99, grain)
	}
	return table.Flush()
}
