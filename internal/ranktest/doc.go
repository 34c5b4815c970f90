// Package ranktest lets a test run its own binary again, as the ranks of a job, and count what ranks send.
package ranktest
