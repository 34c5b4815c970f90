// Package callsite finds the line of a user's program that pushed an op.
package callsite
