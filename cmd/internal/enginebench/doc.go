// Package enginebench is varflow bench engine: it times schedulers on workloads and traces, over a range of workers.
package enginebench
