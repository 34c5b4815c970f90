package invariant

import "github.com/varflow/varflow/internal/base/race"

// Enabled tells whether assertions are compiled in. Test it before Check if the condition is costly or reads an atomic,
// since the compiler would still evaluate that.
const Enabled = race.Enabled

// Check panics if assertions are compiled in and rule does not hold.
func Check(holds bool, rule string) {
	if Enabled && !holds {
		panic("varflow has a bug, since this does not hold: " + rule)
	}
}
