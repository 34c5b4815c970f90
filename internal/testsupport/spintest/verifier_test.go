//go:build !race

package spintest

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// A verifier that runs out of depth or memory reports no error and exits with 0, which must not pass for a proof.
func TestTruncatedSearchIsNoticed(t *testing.T) {
	Require(t)
	v := Build(t, Config{Model: "testdata/count.pml"})
	assert.True(t, v.Search(t).exhaustive())
	assert.False(t, v.Search(t, "-m10").exhaustive(), "with a depth of 10")
	assert.False(t, v.Search(t, "-w28").exhaustive(), "with a hash table beyond the limit on memory")
}
