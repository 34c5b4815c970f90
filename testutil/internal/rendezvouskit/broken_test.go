package rendezvouskit_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/elastic/rendezvous"
	"github.com/varflow/varflow/testutil/internal/rendezvouskit"
)

// broken is a rendezvous in a folder, with one flaw. Its URL is broken://FLAW/FOLDER.
type broken struct {
	rendezvous.Rendezvous
	flaw    string
	own     map[string][]byte
	watches int
}

// leaked holds the goroutine of the flaw "leaks".
var leaked = make(chan struct{})

func init() { rendezvous.Register("broken", rendezvous.Driver{Open: openBroken}) }

func openBroken(ctx context.Context, url string, cfg rendezvous.Config) (rendezvous.Rendezvous, error) {
	flaw, dir, _ := strings.Cut(strings.TrimPrefix(url, "broken://"), "/")
	switch flaw {
	case "shares-prefixes":
		dir = strings.TrimSuffix(dir, "0")
	case "leaks":
		if cfg.ProcessID == "a" {
			go func() { <-leaked }()
		}
	}
	r, err := rendezvous.Open(ctx, dir, cfg)
	return &broken{Rendezvous: r, flaw: flaw, own: map[string][]byte{}}, err
}

func (b *broken) Create(ctx context.Context, key string, value []byte) error {
	switch b.flaw {
	case "ignores-case":
		key = strings.ToLower(key)
	case "truncates":
		value = value[:min(len(value), rendezvous.MaxValueBytes-1)]
	case "trusts-its-own":
		b.own[key] = slices.Clone(value)
	case "keeps-the-buffer":
		b.own[key] = value
	}
	return b.Rendezvous.Create(ctx, key, value)
}

func (b *broken) Watch(ctx context.Context) (rendezvous.Changes, error) {
	changes, err := b.Rendezvous.Watch(ctx)
	if err != nil {
		return changes, err
	}
	b.watches++
	for key := range changes.Keys {
		if own := b.own[key]; own != nil {
			changes.Keys[key] = own
		}
	}
	for id, presence := range changes.Processes {
		switch {
		case b.flaw == "takes-silence-for-death" && presence == rendezvous.Silent:
			changes.Processes[id] = rendezvous.Gone
		case b.flaw == "never-gone" && presence == rendezvous.Gone:
			changes.Processes[id] = rendezvous.Silent
		}
	}
	switch {
	case b.flaw == "repeats":
		changes.Keys["again"] = []byte("value")
	case b.flaw == "starts-empty" && b.watches == 1:
		clear(changes.Keys)
	}
	return changes, nil
}

func runCase(t *testing.T, flaw, name string, watchdog time.Duration) error {
	cases := slices.Concat(rendezvouskit.QuickCases, rendezvouskit.WaitingCases)
	c := cases[slices.IndexFunc(cases, func(c rendezvouskit.Case) bool { return c.Name == name })]
	if reason := c.Skip(false); reason != "" {
		t.Skip(reason)
	}
	url := "broken://" + flaw + "/" + t.TempDir()
	return c.Run(t.Context(), rendezvouskit.Config{URL: url + "/a", OtherURL: url + "/b", Timeout: 300 * time.Millisecond, Watchdog: watchdog})
}

func TestTheCasesFailABrokenDriver(t *testing.T) {
	for _, test := range []struct{ flaw, name, want string }{
		{"trusts-its-own", "keys/written_once", `a has the value "second"`},
		{"keeps-the-buffer", "keys/values", `a has the value "\x00"`},
		{"truncates", "keys/values", "(1048575 bytes)"},
		{"repeats", "presence/close", "the key again to a twice"},
		{"starts-empty", "watch/first", "want of-a and of-b"},
		{"never-gone", "watch/first", `sees b as "Silent": want Gone`},
		{"shares-prefixes", "urls/independent", "cannot open"},
		{"takes-silence-for-death", "processes/stop", "it is only stopped"},
	} {
		t.Run(test.flaw, func(t *testing.T) {
			t.Parallel()
			assert.ErrorContains(t, runCase(t, test.flaw, test.name, time.Minute), test.want)
		})
	}
}

func TestTheWatchdogEndsAWaitInVain(t *testing.T) {
	t.Parallel()
	assert.ErrorContains(t, runCase(t, "ignores-case", "keys/spellings", time.Second), "early has waited in vain for the key A")
}

func TestALeakedGoroutineFailsACase(t *testing.T) {
	require.ErrorContains(t, runCase(t, "leaks", "watch/first", time.Minute), "goroutines are left")
	leaked <- struct{}{}
}
