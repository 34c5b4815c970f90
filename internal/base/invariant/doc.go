// Package invariant has assertions that are compiled in under -race, and cost nothing otherwise.
package invariant
