package seeded

import "flag"

// Fix sets rapid's seed. Call it in TestMain: the command line is parsed later, so -rapid.seed can still choose another.
func Fix() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}
