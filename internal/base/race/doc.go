// Package race tells whether the race detector is compiled in.
package race
