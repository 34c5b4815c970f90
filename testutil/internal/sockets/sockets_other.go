//go:build !linux

package sockets

import (
	"errors"
	"net/netip"
)

// Set stands for the sockets that the process opens after some moment.
type Set struct{}

// OpenedFromNow fails on this system, so the methods are never called.
func OpenedFromNow() (Set, error) { return Set{}, errors.ErrUnsupported }

// Endpoints returns nothing.
func (Set) Endpoints() []netip.Addr { return nil }

// Sever does nothing.
func (Set) Sever() int { return 0 }

// Silence does nothing.
func (Set) Silence() error { return errors.ErrUnsupported }

// DropRunsOf does nothing.
func (Set) DropRunsOf(byte) error { return errors.ErrUnsupported }

// Dropped returns 0.
func (Set) Dropped() int { return 0 }

// Restore does nothing.
func (Set) Restore() {}
