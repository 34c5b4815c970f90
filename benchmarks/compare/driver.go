package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/benchmarks"
	"github.com/varflow/varflow/benchmarks/internal/grain"
)

// driver runs a scheduler in C++. peers/driver.h describes what it reads and writes.
type driver struct {
	words, env []string
	threads    int
}

func (d driver) side(ctx context.Context) side {
	return side{
		check: func(w benchmarks.Workload, ops int) (int, error) {
			sum, threads, err := d.run(ctx, w, ops, 0, true)
			if err == nil && sum != strconv.FormatUint(checksum(w, ops), 10) {
				err = fmt.Errorf("it does not keep the order of workload %q", w.Name)
			}
			return threads, err
		},
		cost: func(w benchmarks.Workload, ops int, length time.Duration) (float64, error) {
			ns, _, err := d.run(ctx, w, ops, length, false)
			if err != nil {
				return 0, err
			}
			return strconv.ParseFloat(ns, 64)
		},
	}
}

// run returns the two things that the driver prints.
func (d driver) run(ctx context.Context, w benchmarks.Workload, ops int, length time.Duration, check bool) (
	figure string, threads int, err error,
) {
	var job bytes.Buffer
	fmt.Fprintln(&job, d.threads, ops, length.Nanoseconds(), bit(check), bit(w.Trip), w.Vars(), len(w.Ops))
	for _, op := range w.Ops {
		for _, list := range [][]int{op.Reads, op.Writes} {
			fmt.Fprintln(&job, len(list), strings.Trim(fmt.Sprint(list), "[]"))
		}
	}
	cmd := exec.CommandContext(ctx, d.words[0], d.words[1:]...)
	cmd.Stdin = &job
	cmd.Env = slices.Concat(os.Environ(), []string{"STARPU_SILENT=1", "STARPU_HOME=" + filepath.Dir(d.words[0])}, d.env)
	out, err := output(cmd)
	if err != nil {
		return "", 0, err
	}
	if _, err := fmt.Sscan(out, &figure, &threads); err != nil {
		return "", 0, fmt.Errorf("%v printed %q: want a figure and a number of threads", cmd, out)
	}
	return figure, threads, nil
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}

// checksum is what a driver prints after a run in the right order.
func checksum(w benchmarks.Workload, ops int) (sum uint64) {
	values := make([]atomic.Uint64, w.Vars())
	for i := range ops {
		op := w.Ops[i%len(w.Ops)]
		sum += grain.Mix(i, values, op.Reads, op.Writes)
	}
	return sum
}

// keepMemory stops glibc's malloc from giving memory back. A peer that allocates scratch memory in each call, as MPI and
// PyTorch do, would otherwise pay for every page again, which a warm Go heap does not.
var keepMemory = []string{"MALLOC_MMAP_MAX_=0", "MALLOC_TRIM_THRESHOLD_=17179869184"}

// output runs a side. Every side is started here, so that all have the same malloc.
func output(cmd *exec.Cmd) (string, error) {
	cmd.Env = append(cmd.Environ(), keepMemory...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w: %s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
