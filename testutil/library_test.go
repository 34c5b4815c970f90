package testutil_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/internal/testsupport/mocknccl"
	"github.com/varflow/varflow/internal/testsupport/opencltest"
	"github.com/varflow/varflow/internal/testsupport/testsize"
	"github.com/varflow/varflow/testutil"
	"github.com/varflow/varflow/testutil/conformance"
)

func TestALibraryOnDeviceMemory(t *testing.T) {
	if race.Enabled {
		t.Skip("under the race detector, package conformance runs the cases that interrupt a library")
	}
	var nccl mocknccl.Plugin
	library := nccl.Library()
	p := testutil.Plugin{
		Open:    library.Factory(local.Open),
		Options: conformance.Options{OpenDevice: mocknccl.OpenDevice},
	}
	p.Short, p.Sizes = true, []int{3} // The whole kit takes over a minute, which CI cannot spare.
	testutil.TestBackend(t, p)
	assert.Equal(t, nccl.Opens.Load(), nccl.Aborts.Load()+nccl.Closes.Load(), "every communicator ends once")
}

// Package conformance runs some cases with staged buffers in every run.
func TestStagedBuffers(t *testing.T) {
	if race.Enabled || !testsize.Full() {
		t.Skip("it runs only with VARFLOW_TEST_FULL, and not under the race detector")
	}
	t.Run("tcp in processes on the mock device", func(t *testing.T) {
		opts := conformance.Options{Short: true, OpenDevice: mocknccl.OpenDevice}
		testutil.TestBackend(t, testutil.Plugin{Open: tcp.Open, Processes: true, Sizes: []int{2}, Options: opts})
	})
	t.Run("local on OpenCL", func(t *testing.T) {
		opencltest.Need(t)
		open := func(int) (*device.Device, error) { return device.Open("opencl", device.Config{}) }
		opts := conformance.Options{Short: true, OpenDevice: open}
		testutil.TestBackend(t, testutil.Plugin{Open: local.Open, Sizes: []int{3}, Options: opts})
	})
}

func BenchmarkALibraryOnDeviceMemory(b *testing.B) {
	open := new(mocknccl.Plugin).Library().Factory(local.Open)
	testutil.BenchmarkBackend(b, testutil.Plugin{Open: open, Sizes: []int{2}, Options: conformance.Options{OpenDevice: mocknccl.OpenDevice}})
}
