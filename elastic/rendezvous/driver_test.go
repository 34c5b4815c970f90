package rendezvous_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/elastic/rendezvous"
)

func echo(_ context.Context, url string, _ rendezvous.Config) (rendezvous.Rendezvous, error) {
	return nil, fmt.Errorf("opening %s", url)
}

func init() { rendezvous.Register("Echo", rendezvous.Driver{Open: echo}) }

func openError(t *testing.T, url string) error {
	r, err := rendezvous.Open(t.Context(), url, rendezvous.Config{ProcessID: "p", PeerTimeout: time.Second})
	assert.Nil(t, r)
	return err
}

func TestOpenPicksTheDriverByScheme(t *testing.T) {
	assert.EqualError(t, openError(t, " ECHO://Host/Job\n"), "opening echo://Host/Job")
	assert.EqualError(t, openError(t, "redis://user:hunter2@host"), `rendezvous: unknown scheme "redis": this program knows echo, file`)
	assert.ErrorContains(t, openError(t, "etcds://host"), `import _ "github.com/varflow/varflow/elastic/etcd"`)
	assert.ErrorContains(t, openError(t, "host:2379"), "neither a URL nor a path")
}

func TestRegisterNeedsANewScheme(t *testing.T) {
	for _, scheme := range []string{"", "echo", "FILE", "new://"} {
		assert.Panics(t, func() { rendezvous.Register(scheme, rendezvous.Driver{Open: echo}) }, scheme)
	}
	assert.Panics(t, func() { rendezvous.Register("new", rendezvous.Driver{}) })
}

func TestBadOptionsKeysAndValuesAreRefused(t *testing.T) {
	dir := t.TempDir()
	c := connect(t, dir, "p")
	for _, name := range []string{"", ".hidden", "a/b", "a_b", "é", "a\n", strings.Repeat("x", rendezvous.MaxKeyBytes+1)} {
		assert.ErrorContains(t, c.Create(t.Context(), name, []byte("value")), "want 1 to 128 ASCII")
		_, err := rendezvous.Open(t.Context(), dir, rendezvous.Config{ProcessID: name, PeerTimeout: time.Second})
		assert.ErrorContains(t, err, "Config.ProcessID")
	}
	assert.ErrorContains(t, c.Create(t.Context(), "key", nil), "has 0 bytes")
	assert.ErrorContains(t, c.Create(t.Context(), "key", make([]byte, rendezvous.MaxValueBytes+1)), "has 1048577 bytes")
	_, err := rendezvous.Open(t.Context(), dir, rendezvous.Config{ProcessID: "q"})
	require.ErrorContains(t, err, "Config.PeerTimeout")
	assert.ErrorContains(t, openError(t, dir), `another connection has had the id "p"`)
}
