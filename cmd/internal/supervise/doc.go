// Package supervise runs the ranks of a job as processes of this host.
package supervise
