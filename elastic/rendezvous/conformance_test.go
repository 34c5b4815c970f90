package rendezvous_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/varflow/varflow/testutil"
)

func TestAFolderConforms(t *testing.T) {
	newURL := func(t *testing.T) string { return filepath.Join(t.TempDir(), "job") }
	testutil.TestRendezvous(t, testutil.RendezvousSuite{NewURL: newURL, PeerTimeout: 400 * time.Millisecond})
}
