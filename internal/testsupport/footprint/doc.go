// Package footprint measures what a process holds, for the checks that it does not grow.
package footprint
