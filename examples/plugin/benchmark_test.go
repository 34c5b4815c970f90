package plugin

import (
	"testing"

	"github.com/varflow/varflow/testutil"
)

func BenchmarkAllReduce(b *testing.B) {
	testutil.BenchmarkBackend(b, testutil.Plugin{Open: Open, Sizes: []int{2}, Processes: true})
}
