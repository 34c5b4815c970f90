// Package testsize lets a test that is large on purpose run a part of itself by default, and the whole in CI.
package testsize
