// Package ownop pushes the module's own async ops for less than a user's cost.
package ownop
