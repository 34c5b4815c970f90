package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/internal/testsupport/opencltest"
)

func TestDoctorListsTheDevicesOrSaysWhyThereAreNone(t *testing.T) {
	opencltest.Need(t)
	const noMPI = "VARFLOW_MPI_LIBRARY=/no/such"
	assert.Regexp(t, `(?m)^device opencl:0 +\S.*, [\d.]+ [MGT]iB$`, varflow(t, []string{noMPI}, "doctor").Succeed())
	noVendors := []string{noMPI, "OCL_ICD_VENDORS=" + t.TempDir(), "OCL_ICD_FILENAMES="}
	assert.Regexp(t, `(?m)^device opencl +not available: OpenCL has no platform`, varflow(t, noVendors, "doctor").Succeed())
}

func TestDoctorOutlivesADriverThatIsBroken(t *testing.T) {
	for _, test := range []struct {
		script  string
		timeout time.Duration
		want    string
	}{
		{`echo noise; printf 'device x:0\tmodel\n'`, time.Minute, "device x:0\tmodel\n"},
		{"echo no good >&2; echo more >&2; exit 2", time.Minute, "device x\tnot available: the driver has crashed (exit status 2): no good\n"},
		{"exec sleep 60", 10 * time.Millisecond, "device x\tnot available: the driver has not answered in 10ms\n"},
	} {
		var out strings.Builder
		askDriver(t.Context(), &out, "x", test.timeout, "sh", "-c", test.script)
		assert.Equal(t, test.want, out.String())
	}
}
