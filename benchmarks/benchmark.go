package benchmarks

import (
	"flag"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"
)

// Benchmark runs w on each scheduler, as sub-benchmarks named like "workload=stencil/workers=4/scheduler=varflow". So
// benchstat -col /scheduler sets the schedulers side by side. No schedulers means all of [Schedulers].
//
// 0 workers means GOMAXPROCS. That follows go test's -cpu, which shows it in the name's suffix in place of "workers=".
//
// One iteration is a whole round of w's Ops, and ns/op, B/op and allocs/op are those of one op. A scheduler for which
// [Measure] would fail fails its own sub-benchmark, and the others still run.
func Benchmark(b *testing.B, w Workload, workers int, schedulers ...Scheduler) {
	b.Helper()
	if len(schedulers) == 0 {
		schedulers = Schedulers()
	}
	for _, s := range schedulers {
		restore := useFirstCPUCount(b)
		b.Run(benchmarkName(s, w, workers), func(b *testing.B) {
			if err := benchmarkRounds(b, s, w, workers); err != nil {
				b.Fatal(err)
			}
		})
		restore()
	}
}

// useFirstCPUCount sets GOMAXPROCS to the first number of go test's -cpu. The testing package does so only after a benchmark's
// first iteration, and yet reports that one under this number if it needs no more, as with -benchtime 1x.
func useFirstCPUCount(b *testing.B) (restore func()) {
	list := flag.Lookup("test.cpu")
	if list == nil || b.Name() == "" { // A benchmark with no name is run by testing.Benchmark, which ignores -cpu.
		return func() {}
	}
	for field := range strings.SplitSeq(list.Value.String(), ",") {
		if count, err := strconv.Atoi(strings.TrimSpace(field)); err == nil {
			before := runtime.GOMAXPROCS(count)
			return func() { runtime.GOMAXPROCS(before) }
		}
	}
	return func() {}
}

// nameValue keeps a name from adding keys of its own to those that benchstat sees. The testing package mends the rest.
var nameValue = strings.NewReplacer("/", "_", "=", "_")

func benchmarkName(s Scheduler, w Workload, workers int) string {
	name := "workload=" + nameValue.Replace(w.Name)
	if workers != 0 {
		name += fmt.Sprint("/workers=", workers)
	}
	return name + "/scheduler=" + nameValue.Replace(s.Name)
}

func benchmarkRounds(b *testing.B, s Scheduler, w Workload, workers int) error {
	if workers == 0 {
		workers = runtime.GOMAXPROCS(0)
	}
	if err := CheckOrder(s, w, workers, orderCheckOps); err != nil {
		return err
	}
	n := b.N * len(w.Ops)
	// A scheduler's tables and free lists have their full size once as many ops have passed as may be pending. A round of
	// long ops may take seconds, so the warm-up is never longer than the run.
	warmUp := min(n, w.wholeRounds(window))
	var spent cost
	err := withWatchedRunner(s, w, workers, func(wr *watchedRunner) (err error) {
		if err := wr.run(warmUp); err != nil {
			return err
		}
		runtime.GC()
		b.ResetTimer()
		spent, err = wr.measure(n)
		b.StopTimer()
		return err
	})
	if err != nil {
		return err
	}
	b.ReportAllocs()
	b.ReportMetric(spent.ns, "ns/op")
	b.ReportMetric(spent.bytes, "B/op")
	b.ReportMetric(spent.allocs, "allocs/op")
	return nil
}
