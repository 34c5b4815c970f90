package main

import (
	"encoding/json"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/varflow/varflow/cmd/internal/jobstatus"
	"github.com/varflow/varflow/internal/comm/statuspost"
	"github.com/varflow/varflow/internal/launch/setting"
)

func newStatus() *cobra.Command {
	var asJSON bool
	timeout := 2 * time.Second
	cmd := &cobra.Command{
		Use:   "status [FOLDER]",
		Short: "Show what the ranks of a live job are doing, and whom they wait for",
		Long: `Show each rank's step and what it waits for, the rank that holds the others up, and any that does not answer.
The job must have been started with a folder in VARFLOW_STATUS_DIR, or by varflow run --status-dir. FOLDER is that folder, and
defaults to VARFLOW_STATUS_DIR. If you have given the job a VARFLOW_SECRET, this command needs the same.`,
		Example: `  varflow run -n 4 --status-dir job -- ./train
  varflow status job
  watch varflow status job`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			given := os.Getenv(statuspost.Variable)
			if len(args) > 0 {
				given = args[0]
			}
			dir, err := setting.Folder(given)
			switch {
			case err != nil:
				return err
			case dir == "":
				return errors.New("no folder: varflow status FOLDER, with the one that the job has in " + statuspost.Variable)
			case timeout == 0:
				return errors.New("--timeout is 0: want some time for the processes to answer in")
			}
			job, err := jobstatus.Survey(cmd.Context(), dir, timeout)
			if err != nil {
				return err
			}
			if asJSON {
				err = json.NewEncoder(cmd.OutOrStdout()).Encode(job)
			} else {
				err = job.WriteText(cmd.OutOrStdout())
			}
			if err == nil && !job.HasAnswers() {
				return errors.New("no process has answered")
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "write all that every process has answered, as JSON")
	cmd.Flags().Var((*durationFlag)(&timeout), "timeout", "how long a process gets to answer")
	return cmd
}
