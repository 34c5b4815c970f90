package plugin

import (
	"testing"

	"github.com/varflow/varflow/testutil"
)

func TestConformance(t *testing.T) {
	testutil.TestBackend(t, testutil.Plugin{Open: Open, Sizes: []int{1, 3}, Processes: true})
}
