package ranktest

import (
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

// KeepForking starts one program after another until the test ends. Between its fork and its exec, each has a copy of
// every descriptor of this process.
func KeepForking(t *testing.T) {
	var starter sync.WaitGroup
	t.Cleanup(starter.Wait)
	starter.Go(func() {
		for t.Context().Err() == nil {
			if !assert.NoError(t, exec.Command("true").Run()) {
				return
			}
		}
	})
}
