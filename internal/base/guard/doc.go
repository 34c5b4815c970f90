// Package guard runs users' code so that neither a panic nor runtime.Goexit goes unnoticed.
package guard
