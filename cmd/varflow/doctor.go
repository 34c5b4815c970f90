package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/kernel"
	"github.com/varflow/varflow/internal/launcher"
)

func newDoctor() *cobra.Command {
	return &cobra.Command{
		Use:     "doctor",
		Short:   "Say which back ends load, which launcher is found, and which kernels run",
		Example: "  varflow doctor\n  srun -n 2 varflow doctor",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintf(w, "machine\t%s/%s, %d cores\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
			fmt.Fprintf(w, "kernels\t%s\n", kernel.Name())
			place, err := launcher.Detect(os.Getenv)
			fmt.Fprintf(w, "launcher\t%s\n", describePlace(place, err))
			for _, name := range append([]string{"local"}, slices.Sorted(maps.Keys(backend.Drivers()))...) {
				state := "available"
				if err := collective.Probe(name); err != nil {
					state = "not available: " + err.Error()
				}
				fmt.Fprintf(w, "back end %s\t%s\n", name, state)
			}
			return cmp.Or(w.Flush(), err)
		},
	}
}

func describePlace(p launcher.Place, err error) string {
	switch address := cmp.Or(os.Getenv("VARFLOW_ADDR"), p.Address); {
	case err != nil:
		return "not understood"
	case p.Launcher == "":
		return "none, so a program gets a group of one"
	case address != "":
		return fmt.Sprintf("%s, rank %d of %d, meeting at %s", p.Launcher, p.Rank, p.Size, address)
	}
	return fmt.Sprintf("%s, rank %d of %d", p.Launcher, p.Rank, p.Size)
}
