package timing

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/testsupport/benchflags"
)

// Main is varflow bench for a program that has registered a back end under that name. Call it from main, and start the
// program with a launcher:
//
//	varflow run -n 4 -- ./bench allreduce --sizes 1K,1M
//
// It takes the collectives and the flags of varflow bench, except --ranks. With --backend, or else VARFLOW_BACKEND, it times
// another back end that the program has, such as tcp. It exits if anything fails, and otherwise returns.
//
// Under mpirun the ranks meet through MPI, so import package collective/mpi too, or set VARFLOW_ADDR.
func Main(backendName string) {
	program := filepath.Base(os.Args[0])
	if err := runCommand(context.Background(), program, backendName, os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", program, err)
		os.Exit(1)
	}
}

func runCommand(ctx context.Context, program, backendName string, args []string, out io.Writer) error {
	set := flag.NewFlagSet(program, flag.ContinueOnError)
	set.SetOutput(io.Discard) // Main prints the error, once.
	cfg := collective.Config{Strict: true}
	set.StringVar(&cfg.Backend, "backend", cmp.Or(strings.TrimSpace(os.Getenv("VARFLOW_BACKEND")), backendName), "back end")
	plan, err := parsePlan(set, args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprintf(out, "Usage, under a launcher: %s %s [flags]\n", program, strings.Join(Collectives(), "|"))
		set.SetOutput(out)
		set.PrintDefaults()
		return nil
	} else if err != nil {
		return err
	}
	g, err := collective.Init(ctx, cfg)
	if err != nil {
		return err
	}
	err = Run(ctx, g, plan, out)
	return errors.Join(err, g.CloseWithError(err))
}

// parsePlan takes flags before and after the collective, as varflow bench does.
func parsePlan(set *flag.FlagSet, args []string) (Plan, error) {
	var flags benchflags.Flags
	flags.Define(set)
	set.Func("sizes", fmt.Sprintf("%s (default %s)", benchflags.SizesUsage, benchflags.DefaultSizes), func(list string) error {
		flags.Sizes = append(flags.Sizes, strings.Split(list, ",")...)
		return nil
	})
	var names []string
	for {
		if err := set.Parse(args); err != nil {
			return Plan{}, err
		}
		if set.NArg() == 0 {
			break
		}
		names = append(names, set.Arg(0))
		args = set.Args()[1:]
	}
	if flags.Sizes == nil {
		flags.Sizes = strings.Split(benchflags.DefaultSizes, ",")
	}
	name := strings.Join(names, " ")
	if trials[name] == nil {
		return Plan{}, unknownCollective(name)
	}
	plan, err := flags.Plan(name)
	return Plan(plan), err
}
