package specimens

import (
	"context"
	"fmt"
	"slices"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/tensor"
)

// settingFaults disregard a setting of the job, and work as well as ever among ranks that are healthy and honest.
var settingFaults = []fault{{
	name: "secret-ignored", base: overTCP,
	text: "The handshake's key comes from the job's ID alone, " +
		"although Secret must prove that a peer belongs to the job.",
	start: withJob(func(job *backend.Job) { job.Secret = "job " + job.ID }),
}, {
	name: "secret-sent-in-swap", base: overTCP,
	text: "The ranks compare their secrets through Swap, although Secret must never be sent.",
	start: func(ctx context.Context, job backend.Job, open backend.Factory) (backend.Backend, error) {
		secrets, err := job.Swap(ctx, []byte(job.Secret))
		if err != nil {
			return nil, err
		}
		for rank, secret := range secrets {
			if string(secret) != job.Secret {
				return nil, fmt.Errorf("rank %d has another secret", rank)
			}
		}
		return open(ctx, job)
	},
}, {
	name: "job-id-ignored", base: overTCP,
	text:  "The handshake leaves out the job's ID, so ranks of different jobs connect, although ID tells jobs apart.",
	start: withJob(func(job *backend.Job) { job.ID = "" }),
}, {
	name: "tls-ignored", base: overTCP,
	text:  "Data travels in the clear although TLS asks for encryption.",
	start: withJob(func(job *backend.Job) { job.TLS = false }),
}, {
	name: "split-drops-tls", base: overTCP,
	text: "Split reconnects with settings that leave out TLS, so a split's data is in the clear although the job " +
		"asks for encryption.",
	patch: func(e *end) {
		// Only a job that asks for TLS reconnects, so that this back end differs from its base in nothing else.
		if !e.job.TLS {
			return
		}
		job := e.job
		job.TLS = false
		e.split = func(ctx context.Context, ranks []int) (backend.Backend, error) {
			return backend.Reconnect(ctx, e.transport, ranks, job, tcp.Open)
		}
	},
}, {
	name: "peer-timeout-ignored", base: overTCP,
	text:  "The time-out is always the default, although a rank that is silent for PeerTimeout must count as dead.",
	start: withJob(func(job *backend.Job) { job.PeerTimeout = 0 }),
}, {
	name: "ring-ignores-rank-order", base: overTCPNative,
	text: "Parts of 64 KiB or more are summed around a ring that starts at their owner, even if RankOrder forbids " +
		"that.",
	patch: func(e *end) {
		next := e.reduce
		e.reduce = func(dtype tensor.DType, op backend.ReduceOp, dst []byte, operands [][]byte) {
			if op == backend.Sum && len(dst) >= 64*kiB {
				operands = slices.Concat(operands[e.Rank():], operands[:e.Rank()])
			}
			next(dtype, op, dst, operands)
		}
	},
}}

// withJob opens the base with a job that has been changed.
func withJob(change func(job *backend.Job)) startFunc {
	return func(ctx context.Context, job backend.Job, open backend.Factory) (backend.Backend, error) {
		change(&job)
		return open(ctx, job)
	}
}
