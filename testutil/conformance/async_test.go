package conformance_test

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/testutil/conformance"
)

// asyncInput is all that the Async of an op under test is given.
type asyncInput struct {
	ctx     context.Context
	done    callback.Done
	data    []byte
	failure error
}

// finish is the end of a correct op.
func (in asyncInput) finish() {
	clear(in.data)
	in.done(cmp.Or(in.failure, in.ctx.Err()))
}

func runAsyncCase(t *testing.T, name string, async func(asyncInput)) error {
	cases := conformance.AsyncCases()
	c := cases[slices.IndexFunc(cases, func(c conformance.AsyncCase) bool { return c.Name == name })]
	return c.Run(t.Context(), func(data []byte, failure error) ops.Op {
		return ops.Op{Async: func(ctx context.Context, done callback.Done) { async(asyncInput{ctx, done, data, failure}) }}
	}, conformance.Options{})
}

// rejectsAsync runs in a bubble, where the op's sleeps and the kit's take no time, and last exactly as long as they say.
func rejectsAsync(t *testing.T, fault, name, want string, async func(asyncInput)) {
	t.Run(fault, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { require.Regexp(t, "(?s)broken rule: "+want, runAsyncCase(t, name, async)) })
	})
}

func TestAsyncOpsThatMisuseDoneAreRejected(t *testing.T) {
	rejectsAsync(t, "never calls back", "failure", "no call hangs.*done has not been called.*goroutine", func(asyncInput) {})
	rejectsAsync(t, "never calls back on an engine", "dependents", "no call hangs", func(asyncInput) {})
	rejectsAsync(t, "calls back twice", "failure", "done is called exactly once", func(in asyncInput) {
		in.finish()
		in.done(nil)
	})
	rejectsAsync(t, "calls back again when cancelled later", "cancellation", "done is called exactly once.*cancelled after done", func(in asyncInput) {
		time.AfterFunc(time.Millisecond, func() {
			if in.ctx.Err() == nil {
				context.AfterFunc(in.ctx, func() { in.done(in.ctx.Err()) })
			}
			in.finish()
		})
	})
	rejectsAsync(t, "fails for no reason", "success", "done gets nil", func(in asyncInput) { in.done(errors.New("why")) })
	rejectsAsync(t, "swallows the error", "dependents", "the op's error reaches", func(in asyncInput) { in.done(nil) })
	rejectsAsync(t, "flattens the error", "failure", "done gets .*the cause", func(in asyncInput) { in.done(errors.New(in.failure.Error())) })
	rejectsAsync(t, "is silent when cancelled", "cancellation", "no call hangs", func(in asyncInput) {
		if in.ctx.Err() == nil {
			in.finish()
		}
	})
	rejectsAsync(t, "panics", "success", "no call panics.*the op's bug", func(asyncInput) { panic("the op's bug") })
	rejectsAsync(t, "ends its worker", "success", "no call panics.*Goexit", func(asyncInput) { runtime.Goexit() })
	rejectsAsync(t, "leaves a goroutine", "success", ".*leaves no goroutine", func(in asyncInput) {
		go func() { <-in.ctx.Done() }()
		in.finish()
	})
}

func TestAsyncOpsThatWriteAfterDoneAreRejected(t *testing.T) {
	const want = "data is not touched after done"
	rejectsAsync(t, "before Async returns", "success", want+".*byte 7 of", func(in asyncInput) {
		in.finish()
		in.data[7]++
	})
	if race.Enabled {
		t.Skip("the other ops race on purpose")
	}
	for fault, write := range map[string]func(data []byte){
		"at once":               func(data []byte) { data[len(data)-1] = 1 },
		"its result once more":  func(data []byte) { clear(data) },
		"a bit that may be set": func(data []byte) { data[0] |= 1 },
		"one that may be clear": func(data []byte) { data[0] &^= 1 },
		"from a timer":          func(data []byte) { time.AfterFunc(50*time.Millisecond, func() { data[0]++ }) },
		"much later": func(data []byte) {
			time.Sleep(250 * time.Millisecond)
			data[0]++
		},
	} {
		for _, name := range []string{"success", "failure", "cancellation"} {
			rejectsAsync(t, fault+" in "+name, name, want, func(in asyncInput) {
				go func() {
					in.finish()
					write(in.data)
				}()
			})
		}
	}
	rejectsAsync(t, "its library goes on after a cancel", "cancellation", want, func(in asyncInput) {
		copied := make(chan struct{})
		time.AfterFunc(time.Millisecond, func() {
			clear(in.data)
			close(copied)
		})
		go func() {
			select {
			case <-copied:
			case <-in.ctx.Done():
			}
			in.done(in.ctx.Err())
		}()
	})
}

var asyncChecksum byte

func TestTheRaceDetectorSeesAnAsyncOpReadAfterDone(t *testing.T) {
	if !race.Enabled {
		t.Skip("it needs -race")
	}
	const variable = "READ_AFTER_DONE"
	if os.Getenv(variable) != "" {
		var checksumMu sync.Mutex
		require.NoError(t, runAsyncCase(t, "success", func(in asyncInput) {
			go func() {
				in.finish()
				checksumMu.Lock()
				defer checksumMu.Unlock()
				asyncChecksum += in.data[0]
			}()
		}))
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"=1", "GORACE=atexit_sleep_ms=0")
	output, err := cmd.CombinedOutput()
	require.Error(t, err)
	require.Regexp(t, `(?s)DATA RACE.*checkAftermath`, string(output))
}

func TestAsyncOpsThatBlockTheirWorkerAreRejected(t *testing.T) {
	const want = "Async hands its work off.*"
	rejectsAsync(t, "does the work itself", "blocking", want+"time.Sleep.*async_test.go", func(in asyncInput) {
		time.Sleep(10 * time.Millisecond)
		in.finish()
	})
	rejectsAsync(t, "is slow to hand it off", "blocking", want+"each of 3 calls", func(in asyncInput) {
		time.Sleep(time.Second)
		go in.finish()
	})
	rejectsAsync(t, "goes on after done", "blocking", want, func(in asyncInput) {
		in.finish()
		time.Sleep(10 * time.Millisecond)
	})
	rejectsAsync(t, "waits for work that takes no time", "blocking", want+"WaitGroup", func(in asyncInput) {
		var work sync.WaitGroup
		work.Go(in.finish)
		work.Wait()
	})
	rejectsAsync(t, "retries a failure", "blocking", want+"an op that fails", func(in asyncInput) {
		if in.failure != nil {
			time.Sleep(10 * time.Millisecond)
		}
		go in.finish()
	})
	rejectsAsync(t, "drains its device when cancelled", "blocking", want+"cancelled", func(in asyncInput) {
		if in.ctx.Err() != nil {
			time.Sleep(10 * time.Millisecond)
		}
		go in.finish()
	})
	rejectsAsync(t, "never returns", "success", want+"has not returned.*async_test.go", func(in asyncInput) {
		in.finish()
		<-in.ctx.Done()
	})
}

func TestCorrectAsyncOpsPass(t *testing.T) {
	for name, newAsync := range map[string]func() func(asyncInput){
		"calls done before it returns": func() func(asyncInput) { return asyncInput.finish },
		"hands off":                    func() func(asyncInput) { return func(in asyncInput) { go in.finish() } },
		"has slow work": func() func(asyncInput) {
			return func(in asyncInput) { time.AfterFunc(50*time.Second, in.finish) }
		},
		"starts its library in the first call": func() func(asyncInput) {
			start := sync.OnceFunc(func() { time.Sleep(10 * time.Second) })
			return func(in asyncInput) {
				start()
				go in.finish()
			}
		},
		"returns after its work has ended": func() func(asyncInput) {
			return func(in asyncInput) {
				go in.finish()
				time.Sleep(time.Millisecond)
			}
		},
	} {
		for _, c := range conformance.AsyncCases() {
			t.Run(name+"/"+c.Name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { require.NoError(t, runAsyncCase(t, c.Name, newAsync())) })
			})
		}
	}
}

// The time of a bubble stands still while a goroutine waits for a mutex, so this test has none.
func TestAnAsyncOpMayCallDoneUnderALockThatAsyncTakes(t *testing.T) {
	require.NoError(t, runAsyncCase(t, "blocking", func(in asyncInput) {
		var library sync.Mutex
		library.Lock()
		go func() {
			defer library.Unlock()
			in.finish()
		}()
		library.Lock()
		defer library.Unlock()
	}))
}

func TestAnAsyncOpThatLeavesAFileOpenIsRejected(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux lists descriptors")
	}
	require.ErrorContains(t, runAsyncCase(t, "success", func(in asyncInput) {
		file, err := os.Open(os.DevNull)
		t.Cleanup(func() { _ = file.Close() })
		in.done(err)
	}), "2 more descriptors")
}

func TestAnAsyncCaseNamesBadInput(t *testing.T) {
	syncOp := func([]byte, error) ops.Op { return ops.Op{Run: func(context.Context) error { return nil }} }
	for _, c := range conformance.AsyncCases() {
		require.ErrorContains(t, c.Run(t.Context(), nil, conformance.Options{}), "is nil")
		require.ErrorContains(t, c.Run(t.Context(), syncOp, conformance.Options{}), "has Async and no Run")
	}
	require.ErrorContains(t, conformance.AsyncCase{Name: "mine"}.Run(t.Context(), syncOp, conformance.Options{}), "not one of AsyncCases")
}

func TestAnAsyncOpsLastGoroutineGetsTimeToEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, runAsyncCase(t, "success", func(in asyncInput) {
			go func() {
				in.finish()
				time.Sleep(2 * time.Second)
			}()
		}))
	})
}

func TestAnAsyncOpMayNameAPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range conformance.AsyncCases() {
			require.NoError(t, c.Run(t.Context(), func(_ []byte, failure error) ops.Op {
				return ops.Op{Pool: "gpu", Async: func(_ context.Context, done callback.Done) { done(failure) }}
			}, conformance.Options{}), c.Name)
		}
	})
}

func TestAGoroutineThatALibraryStartsOnceIsNoLeak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream := make(chan asyncInput, 1)
		defer close(stream)
		var start sync.Once
		require.NoError(t, runAsyncCase(t, "success", func(in asyncInput) {
			start.Do(func() {
				go func() {
					for in := range stream {
						in.finish()
					}
				}()
			})
			stream <- in
		}))
	})
}
