package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/varflow/varflow/cmd/internal/launch"
)

func newRun() *cobra.Command {
	var job launch.Job
	cmd := &cobra.Command{
		Use:   "run -n RANKS [flags] -- PROGRAM [ARGS...]",
		Short: "Start the ranks of a job on this host",
		Long: `Start the ranks of a job on this host, with a fresh secret and the cores shared out.
When a rank fails, the others get a moment to report and are then stopped.
For several hosts, use mpirun, srun or Kubernetes.`,
		Example: "  varflow run -n 4 -- ./train -epochs 10\n  varflow run -n 2 --backend tcp -- varflow bench allreduce",
		RunE: func(cmd *cobra.Command, args []string) error {
			job.Command, job.Stdout, job.Stderr = args, cmd.OutOrStdout(), cmd.ErrOrStderr()
			signals := make(chan os.Signal, 2)
			signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			defer signal.Stop(signals)
			return job.Run(signals)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.IntVarP(&job.Ranks, "ranks", "n", 0, "number of processes")
	flags.StringVar(&job.Backend, "backend", "", "shm, tcp or a plugin of the program (default shm where it works, otherwise tcp)")
	flags.IntVar(&job.MaxRestarts, "max-restarts", 0, "how often to start all ranks again after a failure")
	flags.DurationVar(&job.Grace, "grace", 3*time.Second, "how long the other ranks get to report, and again to stop")
	offer(cmd, "backend", "shm", "tcp")
	return cmd
}
