// Package wiretap puts a relay in front of the listeners of a back end under test, to see what it sends and to cut that
// into small pieces. It finds the listeners in the back end's start-up data, where their addresses must stand as text.
package wiretap
