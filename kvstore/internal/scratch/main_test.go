package scratch

import (
	"flag"
	"testing"
)

// TestMain fixes rapid's seed. The command line is parsed later, so -rapid.seed can still choose another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}
