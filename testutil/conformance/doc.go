// Package conformance checks a collective back end, or an async op, against varflow's rules. It returns errors and needs
// no testing.T, so it also runs on a real cluster, as varflow doctor --check. Package testutil runs it from go test.
package conformance
