package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/varflow/varflow/cmd/internal/supervise"
	_ "github.com/varflow/varflow/collective/mpi"
)

func main() {
	supervise.ServeReaper()
	err := newRoot().Execute()
	if failure, ok := errors.AsType[*supervise.Failure](err); ok {
		os.Exit(failure.Status) // the launcher has reported it
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "varflow:", err)
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "varflow",
		Short: "Launch, benchmark and inspect varflow jobs",
		Example: `  varflow doctor                      # what works on this machine
  varflow run -n 4 -- ./train         # four ranks on this host
  varflow bench allreduce             # time a collective
  source <(varflow completion bash)   # complete commands and flags`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		root.Version = info.Main.Version
	}
	root.Version = cmp.Or(root.Version, "(unknown)")
	root.AddCommand(newRun(), newStatus(), newBench(), newDoctor(), newTrace())
	return root
}

// offer has the shell complete a flag with these values.
func offer(cmd *cobra.Command, flag string, values ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
}
