// Package status tells what all the engines, groups, sessions, stores and elastic jobs of a process are doing now, as a value
// or over HTTP. Package live has the types.
//
// varflow status needs none of this: it only needs the job to be started with VARFLOW_STATUS_DIR.
package status
