// Package scopes counts the pending ops of nested scopes and collects their failures, at a cost for each op that does
// not depend on the depth. Only a failure has to reach every scope around it.
package scopes
