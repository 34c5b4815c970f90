package backend_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/testsupport/mocknccl"
	"github.com/varflow/varflow/tensor"
)

// These tests run in bubbles, where a time-out takes no time.

func runInBubble(t *testing.T, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// settle returns when every rank has gone as far as it can.
func settle() { synctest.Wait() }

// startSums has all ranks make a call, with contexts of their own. wait returns their results.
func startSums(t *testing.T, ranks []rank) (cancels []context.CancelCauseFunc, wait func() []error) {
	errs := make([]error, len(ranks))
	var running sync.WaitGroup
	for i, r := range ranks {
		ctx, cancel := context.WithCancelCause(t.Context())
		cancels = append(cancels, cancel)
		running.Go(func() { errs[i] = r.sumOnes(ctx, r.upload(1)) })
	}
	return cancels, func() []error {
		running.Wait()
		return errs
	}
}

func assertAllBlame(t *testing.T, errs []error, want backend.Blame, text string) {
	t.Helper()
	for rank, err := range errs {
		assert.ErrorContains(t, err, text, "on rank %d", rank)
		assert.Equal(t, want, backend.BlameOf(err), "on rank %d: %v", rank, err)
	}
}

func abortedBy(rank int) backend.Blame { return backend.Blame{Aborted: true, Rank: rank, LostRank: -1} }
func lossOf(rank int) backend.Blame    { return backend.Blame{Lost: true, Rank: rank, LostRank: rank} }

// stalls are ways in which one rank leaves the others waiting in their libraries.
var stalls = map[string]func(nccl *mocknccl.Plugin, victim int) backend.Library{
	"never starts": func(nccl *mocknccl.Plugin, victim int) backend.Library {
		nccl.Wrap = quirks{start: func(context.Context, backend.Communicator, backend.Call, func(error)) error { return nil }}.on(victim)
		return nccl.Library()
	},
	"has finished": func(nccl *mocknccl.Plugin, victim int) backend.Library {
		nccl.Wrap = quirks{start: func(_ context.Context, _ backend.Communicator, _ backend.Call, done func(error)) error {
			done(nil)
			return nil
		}}.on(victim)
		return nccl.Library()
	},
	"never opens": func(nccl *mocknccl.Plugin, victim int) backend.Library {
		library := nccl.Library()
		library.Open = func(ctx context.Context, job backend.Job, d *device.Device) (backend.Communicator, error) {
			if job.Rank != victim {
				return nccl.Library().Open(ctx, job, d)
			}
			_, err := job.Swap(ctx, []byte(strings.Repeat(rand.Text(), 5)[:128])) // a unique id
			<-ctx.Done()
			return nil, errors.Join(err, ctx.Err())
		}
		return library
	},
}

// Of 7 ranks, 0 is the root of the tree, 1 has a parent and children, and 6 is a leaf.
func TestRanksThatWaitInALibraryHearOfTheEndOfAnother(t *testing.T) {
	endings := []struct {
		name  string
		end   func(r rank, cancel context.CancelCauseFunc)
		blame func(rank int) backend.Blame
	}{
		{"aborts", func(r rank, _ context.CancelCauseFunc) { r.Abort(errOnPurpose) }, abortedBy},
		{"is cancelled", func(_ rank, cancel context.CancelCauseFunc) { cancel(errOnPurpose) }, abortedBy},
		{"closes", func(r rank, _ context.CancelCauseFunc) { assert.NoError(r.t, r.CloseWithError(errOnPurpose)) }, lossOf},
		{"dies", func(r rank, _ context.CancelCauseFunc) { _ = r.host.Close(backend.Lost(r.Rank(), errOnPurpose)) }, lossOf},
	}
	for stall, newLibrary := range stalls {
		for _, ending := range endings {
			for _, victim := range []int{0, 1, 6} {
				runInBubble(t, fmt.Sprintf("rank %d %s and %s", victim, stall, ending.name), func(t *testing.T) {
					var nccl mocknccl.Plugin
					ranks, start := newRanks(t, 7, newLibrary(&nccl, victim), backend.Job{}), time.Now()
					cancels, wait := startSums(t, ranks)
					settle()
					ending.end(ranks[victim], cancels[victim])
					assertAllBlame(t, wait(), ending.blame(victim), errOnPurpose.Error())
					assert.Equal(t, nccl.Opens.Load(), nccl.Aborts.Load())
					assert.Zero(t, time.Since(start), "no rank has waited for a time-out")
				})
			}
		}
	}
}

// The last rank to finish has had all that it could wait for from the others, and must still hear.
func TestTheOnlyRankThatWaitsHearsToo(t *testing.T) {
	for _, waiter := range []int{0, 1, 6} {
		for _, victim := range []int{0, 2, 5} {
			runInBubble(t, fmt.Sprintf("rank %d of rank %d", waiter, victim), func(t *testing.T) {
				finishing := quirks{start: func(_ context.Context, _ backend.Communicator, _ backend.Call, done func(error)) error {
					done(nil)
					return nil
				}}
				nccl := mocknccl.Plugin{Wrap: func(rank int, good backend.Communicator) backend.Communicator {
					if rank == waiter {
						return good
					}
					return quirky{good, finishing}
				}}
				ranks := newRanks(t, 7, nccl.Library(), backend.Job{})
				_, wait := startSums(t, ranks)
				settle()
				require.NoError(t, ranks[victim].CloseWithError(errOnPurpose))
				assertAllBlame(t, wait(), lossOf(victim), errOnPurpose.Error())
			})
		}
	}
}

func failingStart(fail func(done func(error)) error) quirks {
	return quirks{start: func(_ context.Context, _ backend.Communicator, _ backend.Call, done func(error)) error {
		return fail(done)
	}}
}

func TestAFailureOfALibraryReachesAllRanksWithItsCause(t *testing.T) {
	const victim = 5
	faulty := func() error { return errOnPurpose }
	neverCallsBack := failingStart(func(func(error)) error { return nil })
	for _, c := range []struct {
		name, text string
		quirks     quirks
	}{
		{"from Start", "the library's AllReduce: on purpose", failingStart(func(func(error)) error { return errOnPurpose })},
		{"by callback", "on purpose", failingStart(func(done func(error)) error {
			go done(errOnPurpose)
			return nil
		})},
		{"with no callback", "on purpose", quirks{start: neverCallsBack.start, err: faulty}},
		{"after a callback of success", "on purpose", quirks{start: func(ctx context.Context, good backend.Communicator, call backend.Call, done func(error)) error {
			done(startAndWait(ctx, good, call))
			return nil
		}, err: faulty}},
		{"that looks like declining", "unsupported", failingStart(func(func(error)) error { return errors.ErrUnsupported })},
		{"by a panic", "panicked: panic: rank 2: rank lost", failingStart(func(func(error)) error { panic(backend.Lost(2, errOnPurpose)) })},
		{"by a panic of Err", "panicked", quirks{start: neverCallsBack.start, err: func() error { panic(errOnPurpose) }}},
		{"by Goexit", "runtime.Goexit", failingStart(func(func(error)) error {
			runtime.Goexit()
			return nil
		})},
	} {
		runInBubble(t, c.name, func(t *testing.T) {
			nccl := mocknccl.Plugin{Wrap: c.quirks.on(victim)}
			ranks := newRanks(t, 7, nccl.Library(), backend.Job{})
			for range 2 { // The group stays broken.
				_, wait := startSums(t, ranks)
				assertAllBlame(t, wait(), abortedBy(victim), c.text)
			}
			assert.EqualValues(t, 7, nccl.Aborts.Load())
			assert.NoError(t, ranks[victim].device.Err())
		})
	}
}

func TestAFailureToOpenReachesAllRanksWithItsCause(t *testing.T) {
	for text, fail := range map[string]func() (backend.Communicator, error){
		"the library's Open: on purpose": func() (backend.Communicator, error) { return nil, errOnPurpose },
		"no communicator and no error":   func() (backend.Communicator, error) { return nil, nil },
		"panicked":                       func() (backend.Communicator, error) { panic(errOnPurpose) },
	} {
		runInBubble(t, text, func(t *testing.T) {
			good := new(mocknccl.Plugin).Library()
			library := good
			library.Open = func(ctx context.Context, job backend.Job, d *device.Device) (backend.Communicator, error) {
				if job.Rank == 1 {
					return fail()
				}
				return good.Open(ctx, job, d)
			}
			_, wait := startSums(t, newRanks(t, 3, library, backend.Job{}))
			assertAllBlame(t, wait(), abortedBy(1), text)
		})
	}
}

func TestALostDeviceEndsACallWhoseLibraryIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ranks := newRanks(t, 2, stalls["never starts"](new(mocknccl.Plugin), 1), backend.Job{})
		_, wait := startSums(t, ranks)
		settle()
		d := ranks[1].device
		d.Mock.Lose(errOnPurpose)
		require.ErrorIs(t, device.CopyBuffer(t.Context(), d.Empty(tensor.F32, 1).Buffer(), vector(1).Buffer()), device.ErrLost)
		errs := wait()
		assertAllBlame(t, errs, abortedBy(1), errOnPurpose.Error())
		assert.ErrorIs(t, errs[0], device.ErrLost)
	})
}

func TestALossThatALibraryReportsLosesOnlyItsOwnDevice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lost := func(func(error)) error { return errors.Join(device.ErrLost, errOnPurpose) }
		nccl := mocknccl.Plugin{Wrap: failingStart(lost).on(1)}
		ranks := newRanks(t, 2, nccl.Library(), backend.Job{})
		_, wait := startSums(t, ranks)
		assertAllBlame(t, wait(), abortedBy(1), errOnPurpose.Error())
		assert.NoError(t, ranks[0].device.Err())
		assert.ErrorIs(t, ranks[1].device.Err(), errOnPurpose)
	})
}

func TestADeadRankIsBlamedThoughALibraryNoticesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nccl := mocknccl.Plugin{Wrap: failingStart(func(func(error)) error { return errors.New("remote error") }).on(0)}
		ranks := newRanks(t, 3, nccl.Library(), backend.Job{})
		_, wait := startSums(t, ranks)
		time.Sleep(20 * time.Millisecond)
		require.NoError(t, ranks[2].host.Close(backend.Lost(2, errOnPurpose)))
		assertAllBlame(t, wait(), lossOf(2), errOnPurpose.Error())
	})
}

// hangs are the ways in which a library does not stop until release is closed. It then writes to the buffer of its call.
var hangs = map[string]func(release <-chan struct{}, write func(backend.Call)) quirks{
	"Abort": func(release <-chan struct{}, write func(backend.Call)) quirks {
		var started backend.Call
		return quirks{
			start: func(_ context.Context, _ backend.Communicator, call backend.Call, _ func(error)) error {
				started = call
				return nil
			},
			abort: func(good backend.Communicator) {
				<-release
				write(started)
				good.Abort()
			},
		}
	},
	"AllReduce": func(release <-chan struct{}, write func(backend.Call)) quirks {
		return quirks{start: func(_ context.Context, _ backend.Communicator, call backend.Call, _ func(error)) error {
			<-release
			write(call)
			return nil
		}}
	},
}

func TestALibraryThatDoesNotStopLosesItsDevice(t *testing.T) {
	for name, hang := range hangs {
		runInBubble(t, name, func(t *testing.T) {
			release := make(chan struct{})
			nccl := mocknccl.Plugin{Wrap: hang(release, func(backend.Call) {}).on(0)}
			ranks, start := newRanks(t, 3, nccl.Library(), backend.Job{}), time.Now()
			took := make([]time.Duration, 3)
			time.AfterFunc(time.Second, func() { assert.NoError(t, ranks[2].CloseWithError(errOnPurpose)) })
			errs := onEach(ranks, func(r rank) error {
				defer func() { took[r.Rank()] = time.Since(start) - time.Second }()
				return r.sumOnes(t.Context(), r.upload(1))
			})
			assertAllBlame(t, errs, lossOf(2), errOnPurpose.Error())
			assert.Equal(t, []time.Duration{backend.DefaultAbortTimeout, 0, 0}, took, "rank 1 hears through rank 0, and at once")

			stuck := fmt.Sprintf("the library's %s has not returned in 10s", name)
			assert.ErrorContains(t, errs[0], stuck)
			assert.ErrorIs(t, ranks[0].device.Err(), device.ErrLost)
			assert.ErrorContains(t, ranks[0].device.Err(), stuck)
			assert.NoError(t, ranks[1].device.Err())

			close(release)
			settle()
			assert.EqualValues(t, 3, nccl.Aborts.Load(), "a library that is left behind is still aborted")
		})
	}
}

func TestAnOpenThatDoesNotStopSparesTheDevice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var nccl mocknccl.Plugin
		release, library := make(chan struct{}), nccl.Library()
		library.Open = func(ctx context.Context, job backend.Job, d *device.Device) (backend.Communicator, error) {
			defer func() { <-release }()
			return nccl.Library().Open(ctx, job, d)
		}
		ranks := newRanks(t, 2, library, backend.Job{})
		cancels, wait := startSums(t, ranks)
		settle()
		cancels[1](errOnPurpose)
		errs := wait()
		assertAllBlame(t, errs, abortedBy(1), errOnPurpose.Error())
		assert.ErrorContains(t, errs[0], "the library's Open has not returned in 10s")
		assert.NoError(t, ranks[0].device.Err(), "it has been given no buffer")

		close(release)
		settle()
		assert.EqualValues(t, 2, nccl.Aborts.Load(), "a communicator that comes too late is aborted")
	})
}

func TestALibraryThatDoesNotStopNeverWritesToAHostBufferLate(t *testing.T) {
	for name, hang := range hangs {
		for _, alwaysStops := range []bool{false, true} {
			runInBubble(t, fmt.Sprint(name, " ", alwaysStops), func(t *testing.T) {
				release := make(chan struct{})
				time.AfterFunc(time.Hour, func() { close(release) })
				nccl := mocknccl.Plugin{OnHost: true, Wrap: hang(release, func(call backend.Call) { clear(call.Dst.Bytes()) }).on(0)}
				library := nccl.Library()
				library.AbortTimeout, library.AlwaysStops = time.Second, alwaysStops
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				start := time.Now()
				onEach(newRanks(t, 2, library, backend.Job{}), func(r rank) error {
					data := make([]float32, 5000)
					assert.ErrorIs(t, r.AllReduce(ctx, tensor.BufferOf(data), tensor.BufferOf(data), collective.Sum), context.DeadlineExceeded)
					assert.Equal(t, r.Rank() == 0 && alwaysStops, time.Since(start) >= time.Hour)
					data[0] = 7
					time.Sleep(2 * time.Hour)
					assert.EqualValues(t, 7, data[0])
					return nil
				})
			})
		}
	}
}

func TestCloseReportsACommunicatorThatDoesNotCloseWell(t *testing.T) {
	for text, misbehave := range map[string]func() error{
		"the library's Close: on purpose":             func() error { return errOnPurpose },
		"the library's Close: it panicked":            func() error { panic(errOnPurpose) },
		"the library's Close has not returned in 10s": func() error { time.Sleep(time.Minute); return nil },
	} {
		runInBubble(t, text, func(t *testing.T) {
			nccl := mocknccl.Plugin{Wrap: quirks{close: misbehave}.on(allRanks)}
			for _, err := range onEach(newRanks(t, 2, nccl.Library(), backend.Job{}), func(r rank) error {
				assert.NoError(t, r.sumOnes(t.Context(), r.upload(1)))
				return r.Close()
			}) {
				assert.ErrorContains(t, err, text)
			}
			time.Sleep(time.Minute)
		})
	}
}

// panickyHost panics in an Exchange once it is armed.
type panickyHost struct {
	backend.Backend
	armed *atomic.Bool
}

func (h panickyHost) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	err := h.Backend.Exchange(ctx, sends, recvs)
	if len(recvs) > 0 && h.armed.Load() {
		panic(errOnPurpose)
	}
	return err
}

func TestAPanicOfTheHostBackEndDuringACallFailsIt(t *testing.T) {
	var armed atomic.Bool
	nccl := mocknccl.Plugin{Wrap: quirks{start: func(ctx context.Context, good backend.Communicator, call backend.Call, done func(error)) error {
		armed.Store(true)
		return good.Start(ctx, call, done)
	}}.on(0)}
	hosts := local.New(2)
	hosts[0] = panickyHost{hosts[0], &armed}
	_, wait := startSums(t, ranksOver(t, hosts, nccl.Library(), backend.Job{}))
	assertAllBlame(t, wait(), abortedBy(0), "panicked")
}
