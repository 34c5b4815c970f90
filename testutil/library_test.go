package testutil_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/internal/mocknccl"
	"github.com/varflow/varflow/internal/race"
	"github.com/varflow/varflow/internal/testsize"
	"github.com/varflow/varflow/testutil"
	"github.com/varflow/varflow/testutil/conformance"
)

func TestALibraryOnDeviceMemory(t *testing.T) {
	if race.Enabled {
		t.Skip("under the race detector, package conformance runs the cases that interrupt a library")
	}
	var nccl mocknccl.Plugin
	library := nccl.Library()
	testutil.TestBackend(t, builtin(testutil.Plugin{
		Open:    library.Factory(local.Open),
		Options: conformance.Options{OpenDevice: mocknccl.OpenDevice},
	}, 3))
	assert.Equal(t, nccl.Opens.Load(), nccl.Aborts.Load()+nccl.Closes.Load(), "every communicator ends once")
}

// Package conformance runs some cases of these in every run.
func TestMoreWithDevicesAndLibraries(t *testing.T) {
	if race.Enabled || !testsize.Full() {
		t.Skip("it runs only with VARFLOW_TEST_FULL, and not under the race detector")
	}
	onDevice, onHost := conformance.Options{Short: true, OpenDevice: mocknccl.OpenDevice}, conformance.Options{Short: true}
	deviceLibrary, hostLibrary := new(mocknccl.Plugin).Library(), (&mocknccl.Plugin{OnHost: true}).Library()
	for _, p := range []testutil.Plugin{
		{Name: "staged on local", Open: local.Open, Sizes: []int{1, 3}, Options: onDevice},
		{Name: "staged on tcp in processes", Open: tcp.Open, Processes: true, Sizes: []int{2}, Options: onDevice},
		{Name: "library over tcp", Open: deviceLibrary.Factory(tcp.Open), Sizes: []int{3}, Options: onDevice},
		{Name: "library over the built-in", Open: deviceLibrary.Factory(collective.OpenBuiltIn), Sizes: []int{3}, Options: onDevice},
		{Name: "library of host memory", Open: hostLibrary.Factory(local.Open), Sizes: []int{3}, Options: onHost},
	} {
		t.Run(p.Name, func(t *testing.T) { testutil.TestBackend(t, p) })
	}
}

func BenchmarkALibraryOnDeviceMemory(b *testing.B) {
	open := new(mocknccl.Plugin).Library().Factory(local.Open)
	testutil.BenchmarkBackend(b, testutil.Plugin{Open: open, Sizes: []int{2}, Options: conformance.Options{OpenDevice: mocknccl.OpenDevice}})
}
