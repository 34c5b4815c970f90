//go:build !linux

package main

// threadID cannot tell threads apart here, so the device takes a launch from any.
func threadID() int { return 0 }
