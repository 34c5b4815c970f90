package specimens

import (
	"context"
	"slices"

	"github.com/varflow/varflow/collective/backend"
)

// Plugin is one back end.
type Plugin struct {
	// Name is unique among the faulty and the sound, and in kebab case.
	Name string
	// Fault tells the bug and the documented rule that it breaks. It is empty for a sound back end.
	Fault string
	// Open is called by every rank, each with its own job.
	Open backend.Factory
}

// Faulty returns the back ends that have one bug each.
func Faulty() []Plugin {
	var plugins []Plugin
	for _, f := range allFaults() {
		plugins = append(plugins, f.plugin())
	}
	return plugins
}

// Sound returns the correct back ends that the faulty ones are built from, and some that are correct but unusual.
func Sound() []Plugin {
	bases := []base{inMemory, inMemoryNative, overTCP, overTCPNative, unbuffered, reversing, choosy, fragmenting}
	var plugins []Plugin
	for _, b := range bases {
		plugins = append(plugins, Plugin{Name: b.name, Open: b.open})
	}
	return plugins
}

// fault is one bug, and the base that it is put into. It has either a patch or a start.
type fault struct {
	name string
	base base
	text string

	patch patch
	start startFunc
}

// startFunc stands in for a base's factory, which it is given as open.
type startFunc func(ctx context.Context, job backend.Job, open backend.Factory) (backend.Backend, error)

func allFaults() []fault {
	return slices.Concat(nativeFaults, numberFaults, splitFaults, contextFaults, sizeFaults, scaleFaults, settingFaults,
		endingFaults, sharingFaults)
}

func (f fault) plugin() Plugin {
	if f.start == nil {
		return Plugin{Name: f.name, Fault: f.text, Open: f.base.patched(f.name, f.patch).open}
	}
	open := func(ctx context.Context, job backend.Job) (backend.Backend, error) {
		return f.start(ctx, job, f.base.open)
	}
	return Plugin{Name: f.name, Fault: f.text, Open: open}
}
