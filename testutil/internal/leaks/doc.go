// Package leaks finds the goroutines and descriptors that code under test has left behind.
package leaks
