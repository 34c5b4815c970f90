package main

import (
	"context"
	"slices"
)

// peer is a scheduler in C++.
type peer struct {
	name, driver string
	// pusherOnlyPushes is false if the pushing thread also runs ops, as it does in OpenMP and oneTBB.
	pusherOnlyPushes bool
	slow             bool
	// setups begins with one that has varflow's threads. The others are those that the peer's manual advises, and that
	// have been faster on some workload. A table gives each workload the best.
	setups []setup
}

// setup is one way to run a peer.
type setup struct {
	name string
	// perCore asks for as many threads in all as there are workers. Otherwise the pusher comes on top, as it does in varflow.
	perCore bool
	// serial says that all ops run on one thread, however many there are.
	serial    bool
	env, args []string
}

var (
	sameThreads = setup{name: "same threads"}
	perCore     = setup{name: "one fewer", perCore: true}

	openMPSetups = []setup{sameThreads, perCore, {
		name: "one fewer, bound and spinning", perCore: true, env: []string{"OMP_PROC_BIND=true", "OMP_WAIT_POLICY=active"},
	}}
)

// pushedPeers take ops while earlier ones run.
var pushedPeers = []peer{
	{name: "Taskflow", driver: "taskflow", pusherOnlyPushes: true, setups: []setup{sameThreads}},
	{name: "OpenMP, libgomp", driver: "openmp", setups: openMPSetups},
	{name: "OpenMP, libomp", driver: "openmp_llvm", setups: openMPSetups},
	{name: "oneTBB", driver: "tbb", setups: []setup{sameThreads, perCore}},
	{name: "StarPU", driver: "starpu", pusherOnlyPushes: true, slow: true, setups: []setup{
		sameThreads, perCore, {name: "same threads, one queue", env: []string{"STARPU_SCHED=eager"}},
	}},
}

// graphPeers run a graph that was built outside the timing.
var graphPeers = []peer{
	{name: "Taskflow, a built graph", driver: "taskflow_graph", pusherOnlyPushes: true, setups: []setup{sameThreads}},
	{name: "oneTBB, a built graph", driver: "tbb_graph", setups: []setup{
		sameThreads, perCore, {name: "lightweight nodes", serial: true, args: []string{"lightweight"}},
	}},
}

// threads returns how many threads p has in all under a setup, and how many of those run ops.
func (p peer) threads(s setup, workers int) (all, working int) {
	all = workers + 1
	if s.perCore {
		all = workers
	}
	switch {
	case s.serial:
		return all, 1
	case p.pusherOnlyPushes:
		return all, all - 1
	}
	return all, all
}

// peerSides returns a side for each setup of each peer whose driver was built.
func peerSides(ctx context.Context, o options, peers []peer) (sides []side) {
	for _, p := range peers {
		path, built := o.driver(p.driver)
		for _, s := range p.setups {
			all, working := p.threads(s, o.workers)
			if !built || working == 0 {
				continue
			}
			d := driver{words: slices.Concat([]string{path}, s.args), env: s.env, threads: all}
			next := d.side(ctx)
			next.name, next.setup, next.slow, next.fewWorkers = p.name, s.name, p.slow, working < o.workers
			sides = append(sides, next)
		}
	}
	return sides
}
