// Package ranktest lets a test run its own binary again, as the ranks of a job, and count what ranks send. The ranks may be
// on the hosts of a private network, or under a private Slurm.
package ranktest
