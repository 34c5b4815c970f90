package budget_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/sched/budget"
)

// reserve calls Reserve on a new goroutine, and returns once that has its bytes or its place in line.
func reserve(b *budget.Budget, bytes int64, cancelled, closing <-chan struct{}) (returned func() bool) {
	done := make(chan struct{}, 1)
	go func() {
		b.Reserve(bytes, cancelled, closing)
		done <- struct{}{}
	}()
	synctest.Wait()
	return func() bool {
		synctest.Wait()
		return len(done) > 0
	}
}

// requireRoom checks that exactly this many bytes fit.
func requireRoom(t *testing.T, b *budget.Budget, bytes int64) {
	t.Helper()
	require.False(t, b.TryReserve(bytes+1))
	require.True(t, b.TryReserve(bytes))
	b.Charge(bytes).Release()
}

func TestFirstComeFirstServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(10)
		require.True(t, b.TryReserve(8))
		large := reserve(b, 9, nil, nil)
		small := reserve(b, 2, nil, nil)
		tiny := reserve(b, 1, nil, nil)
		require.False(t, large() || small() || tiny(), "bytes that fit still wait for their turn")
		require.False(t, b.TryReserve(1))

		b.Charge(8).Release()
		require.True(t, large())
		require.False(t, small() || tiny())

		b.Charge(9).Release()
		require.True(t, small() && tiny())
		requireRoom(t, b, 7)
	})
}

func TestAReserveThatGivesUpLeavesTheLineAndStillCounts(t *testing.T) {
	for _, channel := range []int{0, 1} {
		synctest.Test(t, func(t *testing.T) {
			stops := []chan struct{}{make(chan struct{}), make(chan struct{})}
			b := budget.New(10)
			b.ReserveNow(8)
			first := reserve(b, 5, stops[0], stops[1])
			second := reserve(b, 2, nil, nil)

			close(stops[channel])
			require.True(t, first())
			require.False(t, second(), "13 bytes are in use")
			b.Charge(8).Release()
			require.True(t, second())
			requireRoom(t, b, 3)
		})
	}
}

func TestAReserveThatIsBothGrantedAndCancelledCountsOnce(t *testing.T) {
	cancelled := make(chan struct{})
	close(cancelled)
	b := budget.New(100)
	for range 60 { // select picks either case at random
		b.Reserve(1, cancelled, nil)
	}
	requireRoom(t, b, 40)
}

func TestAnOversizeOpRunsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := budget.New(10)
		b.ReserveNow(1)
		oversize := reserve(b, 50, nil, nil)
		require.False(t, oversize())
		b.Charge(1).Release()
		require.True(t, oversize())
		require.False(t, b.TryReserve(1))
	})
}

func TestAChargeCountsOnceWhileAnyoneHoldsIt(t *testing.T) {
	b := budget.New(10)
	b.ReserveNow(1) // anything would fit in an empty budget
	b.ReserveNow(6)
	charge := b.Charge(6)
	charge.Hold()
	requireRoom(t, b, 3)
	charge.Release()
	requireRoom(t, b, 3)
	charge.Release()
	requireRoom(t, b, 9)

	// A Free may come long after the op that wrote its variable has ended.
	charge.Hold()
	requireRoom(t, b, 3)
	charge.Release()
	requireRoom(t, b, 9)
}
