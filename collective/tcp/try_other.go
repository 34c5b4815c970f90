//go:build !linux && !darwin

package tcp

func nonBlocking(*lane) func() (int, error) { return nil }
