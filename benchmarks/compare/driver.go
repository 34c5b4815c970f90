package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/varflow/varflow/benchmarks"
	"github.com/varflow/varflow/benchmarks/internal/grain"
)

// driverSide runs a C++ driver. peers/driver.h describes what it reads and writes.
func driverSide(ctx context.Context, name, path string, workers int) side {
	call := func(w benchmarks.Workload, ops int, length time.Duration, check bool) (string, error) {
		bit := map[bool]int{true: 1}
		var job bytes.Buffer
		fmt.Fprintln(&job, workers, ops, length.Nanoseconds(), bit[check], bit[w.Trip], w.Vars(), len(w.Ops))
		for _, op := range w.Ops {
			for _, list := range [][]int{op.Reads, op.Writes} {
				fmt.Fprintln(&job, len(list), strings.Trim(fmt.Sprint(list), "[]"))
			}
		}
		cmd := exec.CommandContext(ctx, path)
		cmd.Stdin, cmd.Env = &job, append(os.Environ(), "STARPU_SILENT=1", "STARPU_HOME="+filepath.Dir(path))
		return output(cmd)
	}
	return side{
		name: name,
		check: func(w benchmarks.Workload, ops int) error {
			got, err := call(w, ops, 0, true)
			if err == nil && got != strconv.FormatUint(checksum(w, ops), 10) {
				err = fmt.Errorf("it does not keep the order of workload %q", w.Name)
			}
			return err
		},
		cost: func(w benchmarks.Workload, ops int, length time.Duration) (float64, error) {
			ns, err := call(w, ops, length, false)
			if err != nil {
				return 0, err
			}
			return strconv.ParseFloat(ns, 64)
		},
	}
}

// checksum is what a driver prints after a run in the right order.
func checksum(w benchmarks.Workload, ops int) (sum uint64) {
	values := make([]uint64, w.Vars())
	for i := range ops {
		op := w.Ops[i%len(w.Ops)]
		sum += grain.Mix(i, values, op.Reads, op.Writes)
	}
	return sum
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w: %s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
