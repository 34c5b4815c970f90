// Command varflow launches the ranks of a job on one host, benchmarks collectives, checks a machine and reads traces.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/varflow/varflow/cmd/internal/launch"
	_ "github.com/varflow/varflow/collective/mpi"
)

func main() {
	launch.ServeReaper()
	if err := newRoot().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "varflow:", err)
		if failure, ok := errors.AsType[*launch.Failure](err); ok {
			os.Exit(failure.Status)
		}
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "varflow",
		Short:         "Launch, benchmark and inspect varflow jobs",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		root.Version = info.Main.Version
	}
	root.AddCommand(newRun(), newBench(), newDoctor(), newTrace())
	return root
}
