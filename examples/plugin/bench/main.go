package main

import (
	_ "github.com/varflow/varflow/collective/mpi" // The ranks meet through it under mpirun.
	_ "github.com/varflow/varflow/examples/plugin"
	"github.com/varflow/varflow/testutil/timing"
)

func main() { timing.Main("unix") }
