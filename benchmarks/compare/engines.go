package main

import (
	"context"
	"path/filepath"

	"github.com/varflow/varflow/benchmarks"
)

// compareEngines has each scheduler take its ops one by one, while earlier ones run.
func compareEngines(ctx context.Context, o options) error {
	schedulers := benchmarks.Schedulers()
	varflow := goSide(schedulers[0], o.workers)
	sides := append([]side{varflow}, peerSides(ctx, o, pushedPeers)...)
	for _, baseline := range schedulers[1:] {
		sides = append(sides, goSide(baseline, o.workers))
	}
	c := newContest(o.chosen("engine", sides), benchmarks.Standard())
	if err := c.check(); err != nil {
		return err
	}
	for range o.rounds {
		for _, w := range c.workloads {
			if err := c.measure(w, o.ops); err != nil {
				return err
			}
		}
		if err := c.measureMETGs(o.workers); err != nil {
			return err
		}
	}
	return c.write(filepath.Join(o.out, "engine"), c.leadsOver(varflow.name))
}
