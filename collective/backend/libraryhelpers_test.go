package backend_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/tensor"
)

var errOnPurpose = errors.New("on purpose")

// rank is one rank of a library over the local back end, with a device of its own.
type rank struct {
	*collective.Group
	t      *testing.T
	host   backend.Backend
	device *mockdevice.Device
}

func newRanks(t *testing.T, size int, library backend.Library, job backend.Job) []rank {
	return ranksOver(t, local.New(size), library, job)
}

// ranksOver returns ranks that close with the test, before their devices do.
func ranksOver(t *testing.T, hosts []backend.Backend, library backend.Library, job backend.Job) (ranks []rank) {
	for _, host := range hosts {
		r := rank{collective.New(library.Over(host, job)), t, host, mockdevice.Open(t)}
		t.Cleanup(func() { assert.NoError(t, r.Close()) })
		ranks = append(ranks, r)
	}
	return ranks
}

// onEach runs fn on all ranks at once, and returns their results.
func onEach(ranks []rank, fn func(r rank) error) []error {
	errs := make([]error, len(ranks))
	var running sync.WaitGroup
	for i, r := range ranks {
		running.Go(func() { errs[i] = fn(r) })
	}
	running.Wait()
	return errs
}

func succeedOnEach(t *testing.T, ranks []rank, fn func(r rank) error) {
	t.Helper()
	assert.NoError(t, errors.Join(onEach(ranks, fn)...))
}

// upload returns a vector on the rank's device.
func (r rank) upload(values ...float32) *tensor.Tensor { return r.device.Upload(vector(values...)) }

func vector(values ...float32) *tensor.Tensor {
	v := tensor.Zeros(tensor.F32, len(values))
	copy(tensor.Elements[float32](v.Buffer()), values)
	return v
}

func (r rank) assertHolds(got *tensor.Tensor, want ...float32) {
	r.t.Helper()
	assert.Equal(r.t, want, tensor.Elements[float32](mockdevice.Download(r.t, got).Buffer()), "on rank %d", r.Rank())
}

// bytesThroughHost returns what the rank's device has uploaded and downloaded during fn.
func (r rank) bytesThroughHost(fn func()) int {
	before := r.device.Mock.Counts()
	fn()
	after := r.device.Mock.Counts()
	return after.Uploaded + after.Downloaded - before.Uploaded - before.Downloaded
}

// sumOnes all-reduces a one of each rank, which is in v, and checks the result if there is one.
func (r rank) sumOnes(ctx context.Context, v *tensor.Tensor) error {
	err := r.AllReduce(ctx, v.Buffer(), v.Buffer(), collective.Sum)
	if err == nil {
		r.assertHolds(v, float32(r.Size()))
	}
	return err
}

// quirks replace some methods of a good communicator, which start and abort are given.
type quirks struct {
	start func(ctx context.Context, good backend.Communicator, call backend.Call, done func(error)) error
	err   func() error
	abort func(good backend.Communicator)
	close func() error
}

type quirky struct {
	backend.Communicator
	quirks
}

// on returns a mocknccl.Plugin.Wrap that gives one rank the quirks, or all if that is negative.
func (q quirks) on(victim int) func(int, backend.Communicator) backend.Communicator {
	return func(rank int, good backend.Communicator) backend.Communicator {
		if victim >= 0 && rank != victim {
			return good
		}
		return quirky{good, q}
	}
}

const allRanks = -1

func (q quirky) Start(ctx context.Context, call backend.Call, done func(error)) error {
	if q.start != nil {
		return q.start(ctx, q.Communicator, call, done)
	}
	return q.Communicator.Start(ctx, call, done)
}

func (q quirky) Err() error {
	if q.err != nil {
		return q.err()
	}
	return q.Communicator.Err()
}

func (q quirky) Abort() {
	if q.abort != nil {
		q.abort(q.Communicator)
	} else {
		q.Communicator.Abort()
	}
}

func (q quirky) Close() error {
	if q.close != nil {
		return q.close()
	}
	return q.Communicator.Close()
}
