package backend_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// endless is a communicator whose calls never end.
type endless struct{}

func (endless) Start(context.Context, backend.Call, func(error)) error {
	fmt.Println("started")
	return nil
}
func (endless) Err() error   { return nil }
func (endless) Abort()       { fmt.Println("aborted") }
func (endless) Close() error { return nil }

var library = backend.Library{
	TakesMemoryOf: func(d *device.Device) bool { return d != nil },
	Open: func(context.Context, backend.Job, *device.Device) (backend.Communicator, error) {
		return endless{}, nil
	},
}

func init() {
	backend.Register("mylib", backend.Driver{Open: library.Factory(collective.OpenBuiltIn)})
}

func TestProcessesThatWaitInALibraryHearOfADeath(t *testing.T) {
	if ranktest.Role() != "" {
		g, err := collective.Init(t.Context(), collective.Config{})
		require.NoError(t, err)
		r := rank{Group: g, t: t, device: mockdevice.Open(t)}
		require.NoError(t, r.eachCollective(vector, justCall))
		fmt.Printf("%s: %+v\n", g.BackendName(), backend.BlameOf(r.sumOnes(t.Context(), r.upload(1))))
		require.NoError(t, g.Close())
		return
	}

	address := ranktest.FreeAddress(t)
	var ranks []*ranktest.Process
	for r := range 3 {
		env := ranktest.Place(r, 3, address, "VARFLOW_BACKEND=mylib")
		ranks = append(ranks, ranktest.Start(t, "rank", env, ranktest.Self(t), "-test.run=^"+t.Name()+"$"))
	}
	for _, r := range ranks {
		r.Expect("started")
	}
	require.NoError(t, ranks[2].Kill())
	for _, r := range ranks[:2] {
		assert.Contains(t, r.Succeed(), "aborted\nmylib: {Aborted:false Lost:true Rank:2 LostRank:2}")
	}
}
