package conformance_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/mocknccl"
	"github.com/varflow/varflow/testutil/conformance"
)

var onDevices = conformance.Options{Seed: 7, Short: true, OpenDevice: mocknccl.OpenDevice}

// deviceLog opens mock devices, and remembers them.
type deviceLog struct {
	mu      sync.Mutex
	ranks   []int
	devices []*device.Device
}

func (l *deviceLog) options() conformance.Options {
	opts := onDevices
	opts.OpenDevice = func(rank int) (*device.Device, error) {
		d, err := mocknccl.OpenDevice(rank)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.ranks, l.devices = append(l.ranks, rank), append(l.devices, d)
		return d, err
	}
	return opts
}

// assertUsed asserts that every rank has had one device, has copied to it, and has closed it.
func (l *deviceLog) assertUsed(t *testing.T, ranks ...int) {
	t.Helper()
	assert.ElementsMatch(t, ranks, l.ranks)
	for i, d := range l.devices {
		assert.ErrorIs(t, d.Err(), device.ErrClosed)
		if l.ranks[i] > 0 { // Some cases keep rank 0 on the host.
			assert.Positive(t, d.Accelerator().(*mockdevice.Accelerator).Counts().Uploaded)
		}
	}
}

func TestAPlainBackEndPassesWithStagedBuffers(t *testing.T) {
	names := []string{"collectives/sendrecv", "devices/mixed", "devices/horovod", "devices/kvstore", "stack/horovod", "stack/kvstore", "splits/nested"}
	if !race.Enabled {
		names = append(names, "collectives/allreduce", "collectives/broadcast", "collectives/allgather", "collectives/reducescatter",
			"collectives/alltoall", "numbers/halves", "failure/peercloses", "failure/midway")
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			var log deviceLog
			require.NoError(t, caseNamed(t, name).Run(t.Context(), local.Open, 2, log.options()))
			log.assertUsed(t, 0, 1)
		})
	}
}

func TestALibraryPassesUnderTheRaceDetector(t *testing.T) {
	if !race.Enabled {
		t.Skip("without it, package testutil runs all cases")
	}
	open := new(mocknccl.Plugin).Library().Factory(local.Open)
	for _, name := range []string{"failure/midway", "failure/closeatonce", "splits/together", "stack/horovod", "stack/kvstore"} {
		assert.NoError(t, caseNamed(t, name).Run(t.Context(), open, 2, onDevices))
	}
}

func TestALibraryOfHostMemoryPasses(t *testing.T) {
	for _, name := range []string{"numbers/halves", "collectives/broadcast", "splits/nested", "devices/mixed"} {
		nccl := mocknccl.Plugin{OnHost: true}
		opts := conformance.Options{Short: true}
		if name == "devices/mixed" {
			opts = onDevices
		}
		assert.NoError(t, caseNamed(t, name).Run(t.Context(), nccl.Library().Factory(local.Open), 2, opts))
		assert.Positive(t, nccl.Starts.Load(), name)
	}
}

func TestEachWayOfRunningRanksGivesThemDevices(t *testing.T) {
	mixed := caseNamed(t, "devices/mixed")
	for name, run := range map[string]func(backend.Library, backend.Backend, conformance.Options) error{
		"RunRank": func(library backend.Library, host backend.Backend, opts conformance.Options) error {
			job := backend.Job{Rank: host.Rank(), Size: host.Size(), Swap: backend.SwapThrough(host)}
			return mixed.RunRank(t.Context(), library.Factory(local.Open), job, opts)
		},
		"RunIn": func(library backend.Library, host backend.Backend, opts conformance.Options) error {
			return mixed.RunIn(t.Context(), library.Over(host, backend.Job{}), opts)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var nccl mocknccl.Plugin
			var log deviceLog
			var ranks sync.WaitGroup
			for _, host := range local.New(2) {
				ranks.Go(func() { assert.NoError(t, run(nccl.Library(), host, log.options())) })
			}
			ranks.Wait()
			log.assertUsed(t, 0, 1)
			assert.Positive(t, nccl.Starts.Load())
		})
	}
}

func TestADeviceThatDoesNotOpenFailsTheCase(t *testing.T) {
	opts := conformance.Options{OpenDevice: func(int) (*device.Device, error) { return nil, errors.New("no such card") }}
	err := caseNamed(t, "collectives/broadcast").Run(t.Context(), local.Open, 2, opts)
	assert.Contains(t, requireViolation(t, err, "the device works").Detail, "no such card")
	assert.Equal(t, "it needs a device for each rank", caseNamed(t, "devices/mixed").Skip(3, conformance.Options{}))
}
