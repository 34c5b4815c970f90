package collective

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/collective/shm"
	"github.com/varflow/varflow/device"
)

// Package backend has its own declarations of shortExchanger and transposer. If they came to differ from this package's,
// groups over a library would only get slower, which no other test would notice.
func TestALibraryKeepsTheShortcutsOfItsHost(t *testing.T) {
	library := backend.Library{
		TakesMemoryOf: func(*device.Device) bool { return false },
		Open: func(context.Context, backend.Job, *device.Device) (backend.Communicator, error) {
			return nil, errors.New("it takes no call")
		},
	}
	overLocal := library.Over(local.New(1)[0], backend.Job{})
	assert.Implements(t, (*shortExchanger)(nil), overLocal)
	require.NoError(t, overLocal.Close(nil))

	if !Available("shm") {
		return
	}
	alone := backend.Job{Size: 1, Swap: backend.SwapThrough(local.New(1)[0])}
	overShm, err := library.Factory(shm.Open)(t.Context(), alone)
	require.NoError(t, err)
	assert.Implements(t, (*shortExchanger)(nil), overShm)
	assert.Implements(t, (*transposer)(nil), overShm)
	require.NoError(t, overShm.Close(nil))
}
