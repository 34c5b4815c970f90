// Package share divides rows, or any other things, over ranks.
package share
