// Package engine runs ops in parallel, with the result of running them one by one.
//
// Push ops in program order and say what each reads and writes. An op starts once the earlier ops that conflict with
// it have ended. When one fails, the variables that it writes hold its error, the ops that depend on them are skipped
// and hand that error on, and a wait returns it. Unrelated ops go on.
//
// docs/engine.md in the repository states the rules in full.
package engine
