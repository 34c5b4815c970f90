package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	sizes     = []string{"8", "1024", "65536", "1048576", "16777216", "67108864"}
	sizeNames = []string{"8 B", "1 KiB", "64 KiB", "1 MiB", "16 MiB", "64 MiB"}

	// Two ranks on this host, and nothing but loopback.
	openMPI       = []string{"mpirun.openmpi", "--allow-run-as-root", "-n", "2", "--mca", "oob_tcp_if_include", "lo", "--mca", "pml", "ob1"}
	openMPIShared = append(slices.Clip(openMPI), "--mca", "btl", "self,vader")
	openMPITCP    = append(slices.Clip(openMPI), "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo")
	mpich         = []string{"mpiexec.mpich", "-n", "2", "-iface", "lo", "-bind-to", "core", "-genv", "UCX_TLS", "self,sm"}
)

// command is a side that prints, for each case, a line that starts with its key and its microseconds.
type command struct {
	name  string
	needs string // a driver
	words []string
}

func allReduceSides(o options) []command {
	varflow, _ := o.driver("varflow")
	bench := []string{varflow, "bench", "allreduce", "--sizes", strings.Join(sizes, ",")}
	driver := func(name string) []string {
		path, _ := o.driver(name)
		return append([]string{path}, sizes...)
	}
	return []command{
		{"varflow local", "varflow", bench},
		{"varflow shm", "varflow", slices.Concat([]string{varflow, "run", "-n", "2", "--backend", "shm"}, bench)},
		{"Open MPI from C", "openmpi", slices.Concat(openMPIShared, driver("openmpi"))},
		{"varflow on Open MPI", "openmpi", slices.Concat(openMPIShared, bench)},
		{"MPICH from C", "mpich", slices.Concat(mpich, driver("mpich"))},
		{"varflow on MPICH", "mpich", slices.Concat(mpich, bench)},
		{"varflow tcp", "varflow", slices.Concat([]string{varflow, "run", "-n", "2", "--backend", "tcp"}, bench)},
		{"Open MPI on TCP", "openmpi", slices.Concat(openMPITCP, driver("openmpi"))},
		{"Gloo on TCP", "gloo", driver("gloo")},
	}
}

func compareCollectives(ctx context.Context, o options) error {
	var columns []column
	for i, size := range sizes {
		columns = append(columns, column{size, sizeNames[i]})
	}
	return compareCommands(ctx, o, "allreduce", allReduceSides(o), columns)
}

func compareHorovod(ctx context.Context, o options) error {
	varflow, _ := o.driver("varflow")
	fused, _ := o.driver("fused")
	horovod, _ := o.driver("horovod")
	return compareCommands(ctx, o, "horovod", []command{
		{"varflow on shm", "fused", []string{varflow, "run", "-n", "2", "--backend", "shm", fused}},
		{"Horovod, with Python", "horovod", []string{horovod}},
	}, []column{
		{"one", "one tensor of 8 B"}, {"many", "200 of 4 KiB"}, {"grouped", "the same, grouped"}, {"large", "64 MiB"},
		{"plain", "64 MiB, plain Group"}, {"fused5000", "a name of 5,000"}, {"fused50000", "of 50,000"},
		{"unfused5000", "of 5,000, unfused"}, {"unfused50000", "of 50,000, unfused"},
	})
}

// column is the line of a side's output that starts with key.
type column struct{ key, title string }

func compareCommands(ctx context.Context, o options, name string, sides []command, columns []column) error {
	t := &table{title: name + ", µs"}
	for range o.rounds {
		for _, c := range sides {
			if _, built := o.driver(c.needs); !built || !o.only.MatchString(name+"/"+c.name) {
				continue
			}
			out, err := output(exec.CommandContext(ctx, c.words[0], c.words[1:]...))
			if err != nil {
				return err
			}
			for i, column := range columns {
				match := regexp.MustCompile(`(?m)^(?:\[0\])? *` + column.key + ` +(\d+\.\d+)`).FindStringSubmatch(out)
				if match != nil {
					micros, _ := strconv.ParseFloat(match[1], 64)
					t.add(c.name, column.title, micros)
				} else if i == 0 {
					return fmt.Errorf("%s printed no time: %s", c.name, out)
				}
			}
		}
	}
	if len(t.rows) == 0 {
		return nil
	}
	return t.write(filepath.Join(o.out, name))
}
