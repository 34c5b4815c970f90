// Package ctxkey holds the context keys that one package sets and another reads.
package ctxkey
