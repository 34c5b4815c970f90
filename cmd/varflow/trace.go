package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/varflow/varflow/cmd/internal/flightreport"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/internal/base/wholefile"
	"github.com/varflow/varflow/internal/comm/flight"
)

func newTrace() *cobra.Command {
	var output string
	merge := &cobra.Command{
		Use:     "merge -o FILE TRACE...",
		Short:   "Join the ranks' traces into one timeline, for Perfetto",
		Example: "  varflow trace merge -o job.json timeline*.json",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, paths []string) error {
			traces, err := readTraces(paths)
			if err != nil {
				return err
			}
			return replaceFile(output, func(w io.Writer) error { return trace.Merge(w, traces...) })
		},
	}
	merge.Flags().StringVarP(&output, "output", "o", "", "file to write")
	_ = merge.MarkFlagRequired("output") // it exists

	summary := &cobra.Command{
		Use:     "summary TRACE...",
		Short:   "Sum each rank's trace up, and name the straggler",
		Example: "  varflow trace summary timeline*.json",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			traces, err := readTraces(paths)
			for _, t := range traces {
				fmt.Fprintf(cmd.OutOrStdout(), "rank %d: %s\n", t.Rank, t.Summary())
			}
			fmt.Fprint(cmd.OutOrStdout(), trace.Stragglers(traces...))
			return err
		},
	}

	cmd := &cobra.Command{
		Use:     "trace",
		Short:   "Read the timelines and the flight records of a job",
		Example: "  HOROVOD_TIMELINE=timeline.json varflow run -n 4 -- ./train\n  varflow trace summary timeline*.json",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(merge, summary, newTraceFlight())
	return cmd
}

func newTraceFlight() *cobra.Command {
	return &cobra.Command{
		Use:   "flight FOLDER|RECORD...",
		Short: "Say where the ranks first diverged, and who waits for whom",
		Long: "Flight reads the ranks' flight records together. A job writes them when it stalls, aborts or loses a rank,\n" +
			"if " + flight.Variable + " names a folder. Of several jobs' records, it reads those of the latest.",
		Example: "  VARFLOW_FLIGHT_DIR=flight varflow run -n 4 -- ./train\n  varflow trace flight flight",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			err := flightreport.Write(cmd.OutOrStdout(), paths)
			if errors.Is(err, flight.ErrNotARecord) {
				return fmt.Errorf("%w; for a timeline, use varflow trace summary", err)
			}
			return err
		},
	}
}

// isFlightRecord is for a file that is no trace.
func isFlightRecord(path string) bool {
	text, err := os.ReadFile(path)
	if err == nil {
		_, err = flight.Read(bytes.NewReader(text))
	}
	return err == nil
}

func readTraces(paths []string) (all []*trace.Trace, err error) {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		traces, err := trace.Read(file)
		if err = errors.Join(err, file.Close()); err != nil {
			if isFlightRecord(path) {
				err = errors.New("it is a flight record, and no timeline: use varflow trace flight")
			}
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		all = append(all, traces...)
	}
	slices.SortStableFunc(all, func(a, b *trace.Trace) int { return cmp.Compare(a.Rank, b.Rank) })
	return all, nil
}

// replaceFile leaves path as it was if write fails, since it may be one of the inputs.
func replaceFile(path string, write func(io.Writer) error) error {
	var text bytes.Buffer
	if err := write(&text); err != nil {
		return err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, text.Bytes(), 0o666)
	}
	return wholefile.WriteBytes(path, 0o666, text.Bytes())
}
