// Package scopes counts the pending ops of nested scopes and collects their failures, at a cost for each op that does
// not depend on the depth. A failure has to reach every scope around it, and so does an op in a tree that
// has more busy branches than it can list.
package scopes
