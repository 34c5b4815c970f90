package grain

import (
	"slices"
	"time"
)

const (
	// Efficiency is the share of the workers' time that must go to the ops' work, for varflow's METG.
	Efficiency = 0.8
	// TaskBenchEfficiency is the share for which Task Bench gives the METG.
	TaskBenchEfficiency = 0.5

	// A search begins at first, and stays between shortest and longest.
	shortest, first, longest = 30 * time.Nanosecond, 125 * time.Nanosecond, time.Millisecond
)

// Ops is how many ops of this length make a run of about 60 ms of work.
func Ops(length time.Duration) int { return int(min(max(60*time.Millisecond/length, 128), 100_000)) }

// Lengths returns every length that a search may try, from the shortest up.
func Lengths() []time.Duration {
	var lengths []time.Duration
	for length := first / 2; length >= shortest; length /= 2 {
		lengths = append(lengths, length)
	}
	slices.Reverse(lengths)
	for length := first; length <= longest; length *= 2 {
		lengths = append(lengths, length)
	}
	return lengths
}

// SearchAt returns the shortest op for which efficiency reaches goal, or 0 if there is none. It doubles or halves the
// length until the efficiency crosses the goal, and interpolates between the last two. If even the shortest length that
// it tries reaches the goal, it returns that length.
//
// All goals try the same lengths, so searches that share an efficiency from Remember measure each length once.
func SearchAt(goal float64, efficiency func(length time.Duration) (float64, error)) (time.Duration, error) {
	var below, above Sample
	for length := first; below.Length == 0 || above.Length == 0; {
		if length < shortest || length > longest {
			return above.Length, nil
		}
		e, err := efficiency(length)
		if err != nil {
			return 0, err
		}
		if e >= goal {
			above = Sample{length, e}
			length /= 2
		} else {
			below = Sample{length, e}
			length *= 2
		}
	}
	return Interpolate(goal, below, above), nil
}

// Sample is the efficiency that was measured for one length of op.
type Sample struct {
	Length     time.Duration
	Efficiency float64
}

// Interpolate returns the length at which the efficiency reaches goal, between a sample below the goal and one that is
// not. The overhead per op is nearly constant, so the ratio of work to overhead grows in a straight line.
func Interpolate(goal float64, below, above Sample) time.Duration {
	// Noise can lift an efficiency to 1, where the ratio would be infinite.
	odds := func(e float64) float64 { return e / (1 - min(e, 0.99)) }
	share := (odds(goal) - odds(below.Efficiency)) / (odds(above.Efficiency) - odds(below.Efficiency))
	return below.Length + time.Duration(share*float64(above.Length-below.Length))
}

// Remember returns a function that calls efficiency once for each length.
func Remember(efficiency func(length time.Duration) (float64, error)) func(length time.Duration) (float64, error) {
	known := map[time.Duration]float64{}
	return func(length time.Duration) (float64, error) {
		if e, ok := known[length]; ok {
			return e, nil
		}
		e, err := efficiency(length)
		if err == nil {
			known[length] = e
		}
		return e, err
	}
}
