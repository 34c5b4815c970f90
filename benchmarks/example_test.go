package benchmarks_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"testing"
	"time"

	"github.com/varflow/varflow/benchmarks"
	"github.com/varflow/varflow/engine/trace"
)

func BenchmarkDiamond(b *testing.B) {
	diamond := benchmarks.Workload{Name: "diamond", Ops: []benchmarks.Op{
		{Writes: []int{0}},
		{Reads: []int{0}, Writes: []int{1}},
		{Reads: []int{0}, Writes: []int{2}},
		{Reads: []int{1, 2}, Writes: []int{0}},
	}}
	benchmarks.Benchmark(b, diamond, 0)
}

func BenchmarkErrGroup(b *testing.B) {
	benchmarks.Benchmark(b, benchmarks.Stencil(), 0, append(benchmarks.Schedulers(), errGroup)...)
}

func ExampleFromTrace() {
	file, err := os.Open("../engine/trace/testdata/v1.json")
	if err != nil {
		log.Fatal(err)
	}
	traces, err := trace.Read(file)
	if err := errors.Join(err, file.Close()); err != nil {
		log.Fatal(err)
	}
	w, err := benchmarks.FromTrace(traces[0])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(benchmarks.Predict(w, 64, len(w.Ops)))
	// Output: 10ms <nil>
}

func ExamplePredict() {
	w := benchmarks.Tree(16, 10).WithWork(time.Millisecond, benchmarks.Work{})
	for _, workers := range []int{1, 4, 16, 64} {
		fmt.Println(benchmarks.Predict(w, workers, len(w.Ops)))
	}
	// Output:
	// 111ms <nil>
	// 29ms <nil>
	// 10ms <nil>
	// 10ms <nil>
}

func ExampleMeasureCurve() {
	work := benchmarks.Work{WorkingSetBytes: 256 << 20, Imbalance: 1}
	curve, err := benchmarks.MeasureCurve(errGroup, benchmarks.FFT(16, 100), 2, work)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(curve.METGAt(0.5))
	if err := benchmarks.WriteCurves(os.Stdout, curve); err != nil {
		log.Fatal(err)
	}
}
