package opencltest

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	_ "github.com/varflow/varflow/device/opencl" // registers the driver
)

// Need skips or fails the test if the machine has no OpenCL device.
func Need(t testing.TB) {
	t.Helper()
	_, err := device.Drivers()["opencl"].List()
	if err != nil && os.Getenv("VARFLOW_TEST_OPENCL") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
}

// Open returns the first OpenCL device, which closes with the test.
func Open(t testing.TB) *device.Device {
	t.Helper()
	Need(t)
	d, err := device.Open("opencl", device.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	return d
}
