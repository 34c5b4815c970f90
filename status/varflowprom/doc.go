// Package varflowprom gives Prometheus the statuses of a process as metrics. It is a module of its own, so that only its users
// depend on client_golang.
package varflowprom
