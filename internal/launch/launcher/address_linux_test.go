package launcher_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

func TestAFreeAddressIsFreeWhileProgramsAreBeingStarted(t *testing.T) {
	ranktest.KeepForking(t)
	for range 100 {
		address, err := launcher.FreeAddress()
		require.NoError(t, err)
		listener, err := net.Listen("tcp", address)
		require.NoError(t, err)
		require.NoError(t, listener.Close())
	}
}
