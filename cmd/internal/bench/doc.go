// Package bench times the collectives of a group, and checks their results.
package bench
