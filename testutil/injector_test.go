package testutil_test

import (
	"io"
	"math"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/testutil"
)

func TestAnInjectorFailsACall(t *testing.T) {
	var ranks sync.WaitGroup
	faults := testutil.NewInjector(t, 1, testutil.Fault{Kind: testutil.Fail, Rank: 1, Call: 2})
	for _, end := range local.New(2) {
		g := collective.New(faults.Wrap(end))
		ranks.Go(func() {
			defer g.Close()
			_ = g.Barrier(t.Context()) // Rank 0 may hear of the failure while it is still here.
			assert.ErrorIs(t, g.Barrier(t.Context()), testutil.ErrInjected)
		})
	}
	ranks.Wait()
}

// sendTwice has rank 0 send two bytes to rank 1, in a call each, and closes both. It returns what has arrived.
func sendTwice(t testing.TB, wrap func(backend.Backend) backend.Backend) []byte {
	received := make([]byte, 2)
	var ranks sync.WaitGroup
	for rank, end := range local.New(2) {
		ranks.Go(func() {
			b := wrap(end)
			var err error
			for i := 0; i < 2 && err == nil; i++ {
				if rank == 0 {
					err = b.Exchange(t.Context(), []backend.Message{{Peer: 1, Data: []byte{0}}}, nil)
				} else {
					err = b.Exchange(t.Context(), nil, []backend.Message{{Peer: 0, Data: received[i : i+1]}})
				}
			}
			assert.NoError(t, b.Close(backend.Lost(rank, io.EOF)))
		})
	}
	ranks.Wait()
	return received
}

// stderrOf returns what fn prints to standard error.
func stderrOf(t *testing.T, fn func()) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	defer func(original *os.File) { os.Stderr = original }(os.Stderr)
	os.Stderr = file
	fn()
	require.NoError(t, file.Close())
	text, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	return string(text)
}

func TestAFaultThatNeverFiresIsReported(t *testing.T) {
	const fail, corrupt = testutil.Fail, testutil.Corrupt
	for _, c := range []struct {
		want   string
		faults []testutil.Fault
	}{
		{"^$", []testutil.Fault{{Kind: fail, Rank: 1, Call: 2}}},
		{"^$", []testutil.Fault{{Kind: testutil.Cut, Rank: 1, Call: 1}}},
		{"^$", []testutil.Fault{{Kind: corrupt, Rank: 1}, {Rank: testutil.AllRanks, Delay: time.Nanosecond}}},
		{"^$", []testutil.Fault{{Kind: fail, Call: 3, Optional: true}}},

		{"Fail at call 3 of rank 1 has never fired: rank 1 has called Exchange 2 times", []testutil.Fault{{Kind: fail, Rank: 1, Call: 3}}},
		{"Hang at call 3 of all ranks has never fired: rank 0 has", []testutil.Fault{{Kind: testutil.Hang, Rank: testutil.AllRanks, Call: 3}}},
		{"every call of rank 0 has never fired: .*probability of 1e-09", []testutil.Fault{{Kind: fail, Probability: 1e-9}}},
		{"Corrupt .* never fired: .*received nothing", []testutil.Fault{{Kind: corrupt, Rank: 0}}},
		{"Corrupt .* never fired: .*already failed", []testutil.Fault{{Kind: corrupt, Rank: 1}, {Kind: fail, Rank: 1}}},
		{"Cut .* never fired: .*already failed", []testutil.Fault{{Kind: fail}, {Kind: testutil.Cut}}},

		{"rank 2 is invalid: the ranks are 0 to 1", []testutil.Fault{{Kind: fail, Rank: 2, Optional: true}}},
		{"rank -2 is invalid", []testutil.Fault{{Kind: fail, Rank: -2}}},
		{"call -1 of rank 0 is invalid: calls count from 1", []testutil.Fault{{Kind: fail, Call: -1}}},
		{"kind 9 .* no such kind", []testutil.Fault{{Kind: 9}}},
		{"Probability is NaN", []testutil.Fault{{Kind: fail, Probability: math.NaN()}}},
		{"Probability is 50", []testutil.Fault{{Kind: fail, Probability: 50}}},
		{"Delay is 0s", []testutil.Fault{{Rank: 1, Call: 1}}},
	} {
		assert.Regexp(t, c.want, failuresOf(t, func(t testing.TB) { sendTwice(t, testutil.NewInjector(t, 1, c.faults...).Wrap) }))
		assert.Regexp(t, c.want, stderrOf(t, func() {
			sendTwice(t, func(b backend.Backend) backend.Backend { return testutil.Inject(b, 1, c.faults...) })
		}))
	}
}

func TestAnInjectorIsContentIfAFaultFiresOnOneRank(t *testing.T) {
	sendTwice(t, testutil.NewInjector(t, 1, testutil.Fault{Kind: testutil.Corrupt, Rank: testutil.AllRanks}).Wrap)
}

func TestAnInjectorNamesAnEndThatIsNotWrapped(t *testing.T) {
	fault := testutil.Fault{Kind: testutil.Fail, Rank: 1}
	assert.Contains(t, failuresOf(t, func(t testing.TB) { testutil.NewInjector(t, 1, fault) }), "no back end has been wrapped")
	assert.Contains(t, failuresOf(t, func(t testing.TB) { testutil.NewInjector(t, 1, fault).Wrap(local.New(2)[0]) }),
		"the end of that rank has not been wrapped")
}

func TestTwoCorruptionsOfACallDoNotCancel(t *testing.T) {
	fault := testutil.Fault{Kind: testutil.Corrupt, Rank: 1, Call: 2}
	received := sendTwice(t, testutil.NewInjector(t, 1, fault, fault).Wrap)
	assert.Zero(t, received[0])
	assert.NotZero(t, received[1])
}

func TestInjectWarnsOnceWhenTheLastSplitIsClosed(t *testing.T) {
	parent := testutil.Inject(local.New(1)[0], 1, testutil.Fault{Kind: testutil.Fail, Call: 1})
	split, err := parent.Split(t.Context(), []int{0})
	require.NoError(t, err)
	closeTwice := func(b backend.Backend) string {
		return stderrOf(t, func() {
			for range 2 {
				require.NoError(t, b.Close(io.EOF))
			}
		})
	}
	assert.Empty(t, closeTwice(parent))
	assert.Equal(t, "testutil.Inject: the fault Fail at call 1 of rank 0 has never fired: rank 0 has called Exchange 0 times\n", closeTwice(split))
}

type onSecondHost struct{ backend.Backend }

func (onSecondHost) LocalRank() int { return 0 }

func TestInjectKeepsTheLocalRank(t *testing.T) {
	end := local.New(2)[1]
	for _, wrap := range []func(backend.Backend) backend.Backend{
		func(b backend.Backend) backend.Backend { return testutil.Inject(b, 1) }, testutil.NewInjector(t, 1).Wrap,
	} {
		assert.Zero(t, collective.New(wrap(onSecondHost{end})).LocalRank())
		assert.NotImplements(t, (*backend.LocalRanker)(nil), wrap(end))
	}
}

func TestAnInjectorSaysThatItCannotSeeOtherProcesses(t *testing.T) {
	fault := testutil.Fault{Kind: testutil.Fail}
	assert.Regexp(t, "Plugin.Processes.*Fault.Optional", failuresOf(t, func(t testing.TB) { testutil.NewInjector(t, 1, fault) }))
	fault.Optional = true
	assert.Empty(t, failuresOf(t, func(t testing.TB) { testutil.NewInjector(t, 1, fault) }))
}
