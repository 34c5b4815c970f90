package testutil_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/elastic/rendezvous"
	"github.com/varflow/varflow/testutil"
)

func TestRendezvousInMemoryConforms(t *testing.T) {
	for name, faults := range map[string]testutil.RendezvousFaults{
		"sound":  {},
		"faulty": {Seed: 1, MaxDelay: time.Millisecond, FailureRate: 0.3},
	} {
		t.Run(name, func(t *testing.T) {
			newURL := func(t *testing.T) string { return testutil.NewRendezvous(t, faults).URL() }
			testutil.TestRendezvous(t, testutil.RendezvousSuite{NewURL: newURL, PeerTimeout: 10 * time.Millisecond, InOneProcess: true})
		})
	}
}

const timeout = 5 * time.Second

func connect(t *testing.T, url, id string) rendezvous.Rendezvous {
	r, err := rendezvous.Open(t.Context(), url, rendezvous.Config{ProcessID: id, PeerTimeout: timeout})
	require.NoError(t, err)
	return r
}

func watch(t *testing.T, r rendezvous.Rendezvous) rendezvous.Changes {
	changes, err := r.Watch(t.Context())
	require.NoError(t, err)
	return changes
}

type presences = map[string]rendezvous.Presence

func TestKillEndsAProcessAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := testutil.NewRendezvous(t, testutil.RendezvousFaults{})
		p := r.NewProcess()
		observer, victim := connect(t, r.URL(), "observer"), connect(t, p.URL(), "victim")
		watch(t, observer)
		watch(t, victim)
		start := time.Now()
		time.AfterFunc(time.Second, p.Kill)
		_, err := victim.Watch(t.Context())
		require.ErrorIs(t, err, rendezvous.ErrGone)
		assert.ErrorIs(t, victim.Create(t.Context(), "key", []byte("value")), rendezvous.ErrGone)
		assert.Equal(t, rendezvous.Changes{Keys: map[string][]byte{}, Processes: presences{"victim": rendezvous.Gone}}, watch(t, observer))
		assert.NoError(t, victim.Close())
		p.Reconnect()
		_, err = rendezvous.Open(t.Context(), p.URL(), rendezvous.Config{ProcessID: "again", PeerTimeout: timeout})
		assert.ErrorIs(t, err, rendezvous.ErrGone)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestAProcessThatIsCutOffIsSilentUntilItReconnects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := testutil.NewRendezvous(t, testutil.RendezvousFaults{})
		p := r.NewProcess()
		observer, lost := connect(t, r.URL(), "observer"), connect(t, p.URL(), "lost")
		watch(t, observer)
		p.CutOff()
		time.Sleep(timeout / 2)
		p.Reconnect() // in time, so that it does not count
		p.CutOff()
		start := time.Now()
		assert.ErrorContains(t, lost.Create(t.Context(), "key", []byte("lost")), "cut off")
		assert.Equal(t, presences{"lost": rendezvous.Silent}, watch(t, observer).Processes)
		assert.Equal(t, timeout, time.Since(start))

		require.NoError(t, observer.Create(t.Context(), "key", []byte("observer")))
		p.Reconnect()
		assert.Equal(t, presences{"lost": rendezvous.Present}, watch(t, observer).Processes)
		assert.Equal(t, "observer", string(watch(t, lost).Keys["key"]))

		p.CutOff()
		assert.ErrorContains(t, lost.Close(), "cut off")
		p.Reconnect()
		assert.Equal(t, presences{"lost": rendezvous.Silent}, watch(t, observer).Processes, "nobody has heard of its Close")
	})
}

func TestAnOutageFailsCallsAndMakesOpenWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := testutil.NewRendezvous(t, testutil.RendezvousFaults{})
		a := connect(t, r.URL(), "a")
		watch(t, a)
		time.AfterFunc(time.Second, func() { r.SetDown(true) })
		_, err := a.Watch(t.Context())
		require.ErrorContains(t, err, "down")
		assert.NotErrorIs(t, err, rendezvous.ErrGone)

		soon, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = rendezvous.Open(soon, r.URL(), rendezvous.Config{ProcessID: "impatient", PeerTimeout: timeout})
		assert.ErrorIs(t, err, context.DeadlineExceeded)

		start := time.Now()
		time.AfterFunc(10*timeout, func() { r.SetDown(false) })
		connect(t, r.URL(), "b")
		assert.Equal(t, 10*timeout, time.Since(start))
		assert.Equal(t, presences{"b": rendezvous.Present}, watch(t, a).Processes)
	})
}

func TestTheSeedPicksWhoIsKilled(t *testing.T) {
	killed := func(seed uint64) (ids []int) {
		synctest.Test(t, func(t *testing.T) {
			r := testutil.NewRendezvous(t, testutil.RendezvousFaults{Seed: seed, Kills: 3, MeanLifetime: time.Second})
			var all []rendezvous.Rendezvous
			for id := range 16 {
				all = append(all, connect(t, r.URL(), fmt.Sprint(id)))
			}
			time.Sleep(time.Hour)
			for id, c := range all {
				if _, err := c.Watch(t.Context()); err != nil {
					require.ErrorIs(t, err, rendezvous.ErrGone)
					ids = append(ids, id)
				}
			}
		})
		return ids
	}
	assert.Len(t, killed(1), 3)
	assert.Equal(t, killed(1), killed(1))
	assert.NotEqual(t, killed(1), killed(2))
}

func TestFaultsReorderKeysAndLeaveCreatesInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := testutil.NewRendezvous(t, testutil.RendezvousFaults{MaxDelay: time.Second, FailureRate: 0.4})
		writer, reader := connect(t, r.URL(), "writer"), connect(t, r.URL(), "reader")
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		var arrived []string
		go func() {
			for ctx.Err() == nil {
				changes, _ := reader.Watch(ctx)
				for key := range changes.Keys {
					arrived = append(arrived, key)
				}
			}
		}()
		const keys = 200
		succeeded := 0
		for k := range keys {
			if writer.Create(ctx, fmt.Sprintf("%03d", k), []byte("value")) == nil {
				succeeded++
			}
		}
		<-ctx.Done()
		synctest.Wait()
		assert.InDelta(t, 0.6*keys, succeeded, 25)
		assert.InDelta(t, 0.8*keys, len(arrived), 20)
		assert.False(t, slices.IsSorted(arrived))
	})
}

func TestARendezvousEndsWithItsTest(t *testing.T) {
	var url string
	var left rendezvous.Rendezvous
	t.Run("owner", func(t *testing.T) {
		url = testutil.NewRendezvous(t, testutil.RendezvousFaults{}).URL()
		left = connect(t, url, "left")
	})
	_, err := left.Watch(t.Context())
	assert.ErrorIs(t, err, rendezvous.ErrGone)
	_, err = rendezvous.Open(t.Context(), url, rendezvous.Config{ProcessID: "late", PeerTimeout: timeout})
	assert.ErrorContains(t, err, "lasts only for its test")
}

// panickingTB panics where a test would end.
type panickingTB struct{ testing.TB }

func (panickingTB) Fatalf(format string, args ...any) { panic(fmt.Errorf(format, args...)) }

func TestBadFaultsFailTheTest(t *testing.T) {
	for _, faults := range []testutil.RendezvousFaults{{MaxDelay: -1}, {FailureRate: 30}, {FailureRate: math.NaN()}, {Kills: 1}} {
		assert.Panics(t, func() { testutil.NewRendezvous(panickingTB{t}, faults) }, "%+v", faults)
	}
}
