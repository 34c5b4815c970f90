// Package ledger keeps the failures that a wait has yet to return, so that none is lost and memory stays bounded.
package ledger
