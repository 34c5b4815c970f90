package rendezvous

import (
	"context"
	"fmt"
	"regexp"
)

var (
	keySpelling = regexp.MustCompile(`^[A-Za-z0-9-][A-Za-z0-9.-]*$`)
	keyRule     = fmt.Sprintf("1 to %d ASCII letters, digits, hyphens and dots, with no dot first", MaxKeyBytes)
)

func isKey(text string) bool { return len(text) <= MaxKeyBytes && keySpelling.MatchString(text) }

func checkConfig(cfg Config) error {
	if !isKey(cfg.ProcessID) {
		return fmt.Errorf("rendezvous: Config.ProcessID is %q: want %s", cfg.ProcessID, keyRule)
	}
	if cfg.PeerTimeout <= 0 {
		return fmt.Errorf("rendezvous: Config.PeerTimeout is %v: want more than 0", cfg.PeerTimeout)
	}
	return nil
}

// checked refuses the keys and values that the contract forbids, so that no driver has to.
type checked struct{ Rendezvous }

func (c checked) Create(ctx context.Context, key string, value []byte) error {
	if !isKey(key) {
		return fmt.Errorf("rendezvous: the key is %q: want %s", key, keyRule)
	}
	if len(value) < 1 || len(value) > MaxValueBytes {
		return fmt.Errorf("rendezvous: the value of %s has %d bytes: want 1 to %d", key, len(value), MaxValueBytes)
	}
	return c.Rendezvous.Create(ctx, key, value)
}
