// Package runq has the queues in which ready ops wait for a worker.
package runq
