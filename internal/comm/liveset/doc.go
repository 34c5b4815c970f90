// Package liveset knows the engines, groups, sessions, stores and elastic jobs that are open in this process, and reads their
// statuses. It also has what they share in making one.
//
// It holds each only weakly, so one that is dropped without Close is still collected.
package liveset
