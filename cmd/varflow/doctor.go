package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/sgemm"
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/internal/launch/mpiinfo"
	"github.com/varflow/varflow/internal/launch/setting"
	"github.com/varflow/varflow/testutil/conformance"
)

func newDoctor() *cobra.Command {
	var check bool
	var driver string
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Say which back ends, MPI and devices load, which launcher is found, and which kernels run",
		Example: "  varflow doctor\n  srun -n 8 varflow doctor --check",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if check {
				return checkJob(cmd.Context(), cmd.OutOrStdout())
			}
			if driver != "" {
				return listDevices(cmd.OutOrStdout(), driver)
			}
			w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintf(w, "machine\t%s/%s, %d cores\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
			fmt.Fprintf(w, "kernels\t%s\n", kernel.Name())
			fmt.Fprintf(w, "matrix product\t%s\n", sgemm.Name())
			place, placeErr := describePlace()
			fmt.Fprintf(w, "launcher\t%s\n", place)
			for _, name := range append([]string{"local"}, slices.Sorted(maps.Keys(backend.Drivers()))...) {
				state := "available"
				if err := collective.Probe(name); err != nil {
					state = "not available: " + err.Error()
				}
				fmt.Fprintf(w, "back end %s\t%s\n", name, state)
			}
			if library, err := mpiinfo.Load(); err == nil {
				fmt.Fprintf(w, "MPI library\t%s\n", library.Path)
				fmt.Fprintf(w, "MPI version\t%s, with the %s ABI\n", library.Version, library.ABI)
			}
			describeDevices(cmd.Context(), w)
			return errors.Join(w.Flush(), placeErr)
		},
	}
	cmd.Flags().BoolVar(&check, "check", false, "under a launcher, run the conformance cases on the job's back end")
	cmd.Flags().StringVar(&driver, listDevicesFlag, "", "only list the devices of this driver")
	cobra.CheckErr(cmd.Flags().MarkHidden(listDevicesFlag))
	return cmd
}

// checkJob has rank 0 print the result of each case.
func checkJob(ctx context.Context, out io.Writer) (err error) {
	g, err := collective.Init(ctx, collective.Config{Strict: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.CloseWithError(err)) }()
	if g.Rank() != 0 {
		out = io.Discard
	}
	fmt.Fprintf(out, "checking %s on %d ranks\n", g.BackendName(), g.Size())
	// The long cases look for faults in a back end's code, and say nothing more about a cluster.
	opts := conformance.Options{Short: true, CannotSurviveLoss: g.BackendName() == "mpi"}
	for _, c := range conformance.Cases() {
		skipReason := c.Skip(g.Size(), opts)
		if skipReason == "" {
			opts.OnSkip = func(reason string) { skipReason = reason }
			if err := c.RunIn(ctx, g.Backend(), opts); err != nil {
				fmt.Fprintf(out, "FAIL  %v\n", err)
				return fmt.Errorf("the case %s has failed", c.Name)
			}
		}
		if skipReason != "" {
			fmt.Fprintf(out, "skip  %s: %s\n", c.Name, skipReason)
		} else {
			fmt.Fprintf(out, "ok    %s\n", c.Name)
		}
	}
	return nil
}

// describePlace returns an error for variables that cannot be read.
func describePlace() (string, error) {
	p, err := launcher.Detect(os.Getenv)
	if err != nil {
		return "not understood", err
	}
	address, err := setting.MeetingPoint("", p.Address)
	if err != nil && p.Size != 1 { // A rank that is alone meets nobody.
		return "not understood", err
	}
	text := fmt.Sprintf("%s, rank %d of %d", p.Launcher, p.Rank, p.Size)
	switch {
	case p.Launcher == "":
		text = "none, so a program gets a group of one"
	case p.Size == 0:
		text = fmt.Sprintf("%s, rank %d of as many as MPI finds", p.Launcher, p.Rank)
	case address != "":
		text += ", meeting at " + address
	}
	if p.Obstacle != nil {
		text += "; " + p.Obstacle.Error()
	}
	if p.Warning != "" {
		text += "; " + p.Warning
	}
	return text, nil
}
