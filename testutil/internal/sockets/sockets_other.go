//go:build !linux

package sockets

import (
	"errors"
	"net/netip"
)

// Later stands for the sockets that the process opens after some moment.
type Later struct{}

// FromNow fails on this system, so the methods are never called.
func FromNow() (Later, error) { return Later{}, errors.ErrUnsupported }

// Endpoints returns nothing.
func (Later) Endpoints() []netip.Addr { return nil }

// Sever does nothing.
func (Later) Sever() int { return 0 }

// Silence does nothing.
func (Later) Silence() error { return errors.ErrUnsupported }

// DropRunsOf does nothing.
func (Later) DropRunsOf(byte) error { return errors.ErrUnsupported }

// Dropped returns 0.
func (Later) Dropped() int { return 0 }

// Restore does nothing.
func (Later) Restore() {}
