package testutil

import (
	"cmp"
	"sync"
	"testing"
	"time"

	"github.com/varflow/varflow/testutil/internal/rendezvouskit"
)

// RendezvousSuite tells [TestRendezvous] what to test.
type RendezvousSuite struct {
	// NewURL returns the URL of a new, empty rendezvous. If that has a path, the suite also appends "0" and "/0" to the path,
	// and each must name yet another. Its calls do not overlap.
	NewURL func(t *testing.T) string

	// PeerTimeout is that of the processes whose silence is tested, and 0 means 2 s. The suite takes about three times as long,
	// so give the shortest that the driver does not round up.
	PeerTimeout time.Duration

	// InOneProcess skips the cases that kill and stop real processes, for a rendezvous that cannot reach any other.
	InOneProcess bool
}

// TestRendezvous checks a driver against the contract of package rendezvous, in subtests such as "keys/race". Each has a
// watchdog of a minute. A Create or Watch that fails is made again, as in a job.
//
// Some cases start the test binary again, and kill or stop it. Such a process runs no test, so the driver must be
// registered by an init function, or by TestMain.
func TestRendezvous(t *testing.T, suite RendezvousSuite) {
	if suite.NewURL == nil || suite.PeerTimeout < 0 {
		t.Fatalf("the suite needs a NewURL, and a PeerTimeout that is not negative: it is %v", suite.PeerTimeout)
	}
	suite.PeerTimeout = cmp.Or(suite.PeerTimeout, 2*time.Second)
	var newURLMu sync.Mutex
	nextURL := func(t *testing.T) string {
		newURLMu.Lock()
		defer newURLMu.Unlock()
		return suite.NewURL(t)
	}
	run := func(c rendezvouskit.Case) {
		t.Run(c.Name, func(t *testing.T) {
			if reason := c.Skip(suite.InOneProcess); reason != "" {
				t.Skip(reason)
			}
			config := rendezvouskit.Config{URL: nextURL(t), Timeout: suite.PeerTimeout, Watchdog: time.Minute + 10*suite.PeerTimeout}
			if c.NeedsOtherURL {
				config.OtherURL = nextURL(t)
			}
			if err := c.Run(t.Context(), config); err != nil {
				t.Error(err)
			}
		})
	}
	for _, c := range rendezvouskit.QuickCases {
		run(c)
	}
	var waiting sync.WaitGroup
	for _, c := range rendezvouskit.WaitingCases {
		waiting.Go(func() { run(c) })
	}
	waiting.Wait()
}
