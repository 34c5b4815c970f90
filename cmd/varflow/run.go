package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/varflow/varflow/cmd/internal/supervise"
	"github.com/varflow/varflow/internal/launch/setting"
)

func newRun() *cobra.Command {
	job := supervise.Job{Grace: 3 * time.Second, OutputTimeout: supervise.DefaultOutputTimeout()}
	var minRanks int
	cmd := &cobra.Command{
		Use:   "run -n RANKS [flags] -- PROGRAM [ARGS...]",
		Short: "Start the ranks of a job on this host",
		Long: `Start the ranks of a job on this host, with a fresh secret and the cores shared out.
When a rank fails, the others get a moment to report and are then stopped.
Signals are passed on: SIGUSR1 and SIGUSR2 as warnings, and SIGINT, SIGTERM, SIGHUP and SIGQUIT to end the job.
For several hosts, use mpirun, srun or Kubernetes.

With --min-ranks the job is elastic, which needs a program that uses package elastic. A process that dies is then
replaced alone, while the others go on, and more can be added by hand. They meet at VARFLOW_RENDEZVOUS if that is set,
and otherwise in a temporary folder.`,
		Example: `  varflow run -n 4 -- ./train -epochs 10
  varflow run -n 3 --min-ranks 2 --max-restarts 5 -- ./train
  varflow run -n 2 --backend tcp -- varflow bench allreduce`,
		RunE: func(cmd *cobra.Command, args []string) error {
			job.Command, job.Stdout, job.Stderr = args, cmd.OutOrStdout(), cmd.ErrOrStderr()
			if cmd.Flags().Changed("min-ranks") {
				job.MinRanks = &minRanks
			}
			return job.Run()
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.IntVarP(&job.Ranks, "ranks", "n", 0, "number of processes")
	flags.StringVar(&job.Backend, "backend", "", "shm, tcp or a plugin of the program (default shm where it works, otherwise tcp)")
	flags.IntVar(&minRanks, "min-ranks", 0, "make the job elastic, and let it go on with as few ranks as this")
	flags.IntVar(&job.MaxRestarts, "max-restarts", 0,
		"how often to start all ranks again after a failure; with --min-ranks, how many processes to replace in all")
	flags.Var((*durationFlag)(&job.Grace), "grace", "how long the ranks get to report a failure, and again to stop before they are killed")
	flags.Var((*durationFlag)(&job.OutputTimeout), "output-timeout",
		"how long output may go unread before it is dropped; 0, the default at a terminal, waits for ever")
	flags.StringVar(&job.StatusFolder, "status-dir", "", "have the ranks answer varflow status, through this `folder` (default VARFLOW_STATUS_DIR)")
	flags.StringVar(&job.FlightFolder, "flight-dir", "", "have the ranks write their flight records to this `folder` (default VARFLOW_FLIGHT_DIR)")
	offer(cmd, "backend", "shm", "tcp")
	return cmd
}

// durationFlag is a time that is written as in the variables, where a number alone is in seconds.
type durationFlag time.Duration

func (d *durationFlag) Set(text string) error {
	duration, err := setting.Duration(text)
	*d = durationFlag(duration)
	return err
}

func (d *durationFlag) String() string { return time.Duration(*d).String() }

func (*durationFlag) Type() string { return "duration" }
