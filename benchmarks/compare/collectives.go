package main

import (
	"context"
	"errors"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

var sizes = []column{
	{"8", "8 B"}, {"1024", "1 KiB"}, {"65536", "64 KiB"}, {"1048576", "1 MiB"}, {"16777216", "16 MiB"}, {"67108864", "64 MiB"},
}

// The sides that ratios are taken of.
const (
	onLocal      = "varflow local"
	onShm        = "varflow shm"
	onOpenMPI    = "varflow on Open MPI"
	onMPICH      = "varflow on MPICH"
	openMPIFromC = "Open MPI from C"
	mpichFromC   = "MPICH from C"

	// These follow the name of a side in C, for the all-reduces of peers/allreduce.h.
	inPieces  = ", in pieces"
	overSends = ", over sends"
)

// mpiCalls are the sides that use MPI's own collectives, and so may be the fastest MPI.
var mpiCalls = []string{openMPIFromC, openMPIFromC + inPieces, mpichFromC, mpichFromC + inPieces}

// layerRatios compare our back end for MPI with its library from C, at that library's best in any of the three ways.
var layerRatios = []ratio{
	{"Open MPI", onOpenMPI, []string{openMPIFromC, openMPIFromC + inPieces, openMPIFromC + overSends}},
	{"MPICH", onMPICH, []string{mpichFromC, mpichFromC + inPieces, mpichFromC + overSends}},
}

// collectiveTable is one collective on some ranks of this host, with nothing but loopback.
type collectiveTable struct {
	name, collective string
	ranks            int
	columns          []column
}

func compareCollectives(ctx context.Context, o options) error {
	tables := map[string]*table{}
	for _, c := range []collectiveTable{
		{"allreduce", "allreduce", 2, sizes},
		{"allgather", "allgather", 2, sizes},
		{"reducescatter", "reducescatter", 2, sizes},
		{"alltoall", "alltoall", 2, sizes},
		{"broadcast", "broadcast", 2, sizes},
		{"sendrecv", "sendrecv", 2, sizes},
		{"barrier", "barrier", 2, []column{{"0", "a call"}}},
		{"crowded", "allreduce", 2 * runtime.NumCPU(), sizes[:3]},
	} {
		t, err := runCommands(ctx, o, c.name, c.sides(o), c.columns)
		if err != nil {
			return err
		}
		if err := t.write(filepath.Join(o.out, c.name)); err != nil {
			return err
		}
		tables[c.name] = t
	}
	return writeCollectiveRatios(o, tables)
}

func writeCollectiveRatios(o options, tables map[string]*table) error {
	header := func(title string) [][]string {
		record := []string{title}
		for _, size := range sizes {
			record = append(record, size.title)
		}
		return [][]string{record}
	}
	own := header("our time over the fastest MPI's: median (worst round)")
	for _, backend := range []struct{ name, row string }{{"shm", onShm}, {"local", onLocal}} {
		for _, name := range []string{"allreduce", "allgather", "reducescatter", "alltoall", "broadcast"} {
			own = append(own, ratioRecords(tables[name], ratio{name + " on `" + backend.name + "`", backend.row, mpiCalls})...)
		}
	}
	layer := append(header("allreduce on `mpi`, over the fastest from C"), ratioRecords(tables["allreduce"], layerRatios...)...)
	return errors.Join(
		writeRecords(filepath.Join(o.out, "collective-ratios"), own),
		writeRecords(filepath.Join(o.out, "mpi-ratios"), layer),
	)
}

func (c collectiveTable) sides(o options) []command {
	var keys []string
	for _, size := range c.columns {
		keys = append(keys, size.key)
	}
	ranks := strconv.Itoa(c.ranks)
	varflow, _ := o.driver("varflow")
	bench := []string{varflow, "bench", c.collective, "--sizes", strings.Join(keys, ",")}
	launched := func(backend string) []string {
		return slices.Concat([]string{varflow, "run", "-n", ranks, "--backend", backend}, bench)
	}
	calling := func(launcher []string, driver, collective string) []string {
		path, _ := o.driver(driver)
		return slices.Concat(launcher, []string{path, collective}, keys)
	}
	fromC := func(launcher []string, driver string) []string { return calling(launcher, driver, c.collective) }
	openMPI := []string{"mpirun.openmpi", "--allow-run-as-root", "-n", ranks, "--mca", "oob_tcp_if_include", "lo", "--mca", "pml", "ob1"}
	openMPIShared := slices.Concat(openMPI, []string{"--mca", "btl", "self,vader"})
	mpich := []string{"mpiexec.mpich", "-n", ranks, "-iface", "lo", "-bind-to", "core", "-genv", "UCX_TLS", "self,sm"}

	sides := []command{{onLocal, "varflow", slices.Concat(bench, []string{"-n", ranks})}, {onShm, "varflow", launched("shm")}}
	if c.name == "crowded" {
		// MPICH is left out, since it never yields its core.
		yielding := slices.Concat(openMPIShared, []string{"--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"})
		return append(sides, command{openMPIFromC, "openmpi", fromC(yielding, "openmpi")})
	}
	sides = append(sides,
		command{openMPIFromC, "openmpi", fromC(openMPIShared, "openmpi")},
		command{mpichFromC, "mpich", fromC(mpich, "mpich")})
	if c.name != "allreduce" {
		return sides
	}

	openMPITCP := slices.Concat(openMPI, []string{"--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"})
	gloo, _ := o.driver("gloo")
	return append(sides,
		command{openMPIFromC + inPieces, "openmpi", calling(openMPIShared, "openmpi", "allreduce-in-pieces")},
		command{mpichFromC + inPieces, "mpich", calling(mpich, "mpich", "allreduce-in-pieces")},
		command{openMPIFromC + overSends, "openmpi", calling(openMPIShared, "openmpi", "allreduce-over-sends")},
		command{mpichFromC + overSends, "mpich", calling(mpich, "mpich", "allreduce-over-sends")},
		command{onOpenMPI, "openmpi", slices.Concat(openMPIShared, bench)},
		command{onMPICH, "mpich", slices.Concat(mpich, bench)},
		command{"varflow tcp", "varflow", launched("tcp")},
		command{"Open MPI on TCP", "openmpi", fromC(openMPITCP, "openmpi")},
		command{"Gloo on TCP", "gloo", append([]string{gloo}, keys...)})
}
