// Command varflow launches the ranks of a job on one host, benchmarks collectives, checks a machine and reads traces.
package main
