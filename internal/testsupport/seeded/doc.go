// Package seeded makes the property tests of a package draw the same cases at every run.
package seeded
