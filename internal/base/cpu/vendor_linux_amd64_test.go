//go:build !purego

package cpu

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheVendorIsTheOneThatTheKernelNames(t *testing.T) {
	info, err := os.ReadFile("/proc/cpuinfo")
	require.NoError(t, err)
	prefix := vendorPrefix()
	require.Contains(t, string(info), "vendor_id\t: "+string([]byte{byte(prefix), byte(prefix >> 8), byte(prefix >> 16), byte(prefix >> 24)}))
	require.Equal(t, bytes.Contains(info, []byte("GenuineIntel")), IsIntel())
}
