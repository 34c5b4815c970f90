package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sourcegraph/conc"

	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/internal/base/guard"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/sched/recording"
)

// maxLocalRanks bounds the n² lanes of a group in one process.
const maxLocalRanks = 4096

// RunLocal runs rank in n goroutines, each with its own end of a new group, and waits for them all.
//
// When a rank returns or panics, its group and all that were split from it are closed, so the others cannot hang
// waiting for it. The result joins the ranks' errors, those that began on a rank before those that it heard from others.
func RunLocal(ctx context.Context, n int, rank func(ctx context.Context, g *Group) error) error {
	if err := recording.Forbid(ctx, "collective.RunLocal"); err != nil {
		return err
	}
	if n < 1 || n > maxLocalRanks {
		return fmt.Errorf("collective: %d ranks: want 1 to %d", n, maxLocalRanks)
	}
	settings := readFlightSettings()
	if settings.invalid != nil {
		return fmt.Errorf("collective: %w", settings.invalid)
	}
	job := flight.NewJobID()
	errs := make([]error, n)
	var ranks conc.WaitGroup
	for r, b := range local.New(n) {
		ranks.Go(func() {
			g := newFirstGroup(b, settings)
			g.flight.recorder.SetJob(job)
			g.backendName = "local"
			finish := func(err error) { errs[r] = cmp.Or(err, g.close(err, true)) }
			_, err := guard.Call(func() error { return rank(ctx, g) }, finish)
			finish(err)
		})
	}
	ranks.Wait()

	var first, heard []error
	for r, err := range errs {
		if _, ok := errors.AsType[*RankError](err); ok {
			heard = append(heard, fmt.Errorf("on rank %d: %w", r, err))
		} else if err != nil {
			first = append(first, &RankError{Rank: r, Err: err})
		}
	}
	return errors.Join(append(first, heard...)...)
}
