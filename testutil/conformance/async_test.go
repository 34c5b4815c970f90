//go:build !race

// Several of these ops race on purpose.

package conformance_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/testutil/conformance"
)

func asyncOptionsFor(rule string) conformance.Options {
	if strings.Contains(rule, "hangs") {
		return conformance.Options{Timeout: 300 * time.Millisecond}
	}
	return conformance.Options{}
}

func TestBrokenAsyncOpsAreRejected(t *testing.T) {
	cases := conformance.AsyncCases()
	for _, op := range []struct {
		fault, found, rule string
		async              func(ctx context.Context, done callback.Done, data []byte, failure error)
	}{
		{"never calls back on failure", "failure", "no call hangs", func(context.Context, callback.Done, []byte, error) {}},
		{"calls back twice", "failure", "exactly once", func(_ context.Context, done callback.Done, _ []byte, failure error) {
			defer done(nil)
			done(failure)
		}},
		{"swallows the error", "dependents", "reaches the ops", func(_ context.Context, done callback.Done, _ []byte, _ error) { done(nil) }},
		{"flattens the error", "failure", "otherwise the cause", func(_ context.Context, done callback.Done, _ []byte, failure error) {
			done(errors.New(failure.Error()))
		}},
		{"is silent when cancelled", "cancellation", "no call hangs", func(ctx context.Context, done callback.Done, _ []byte, _ error) {
			if ctx.Err() == nil {
				done(nil)
			}
		}},
		{"writes after done", "success", "touched after done", func(_ context.Context, done callback.Done, data []byte, _ error) {
			first := data[0]
			done(nil)
			go func() {
				for data[0] == first {
					runtime.Gosched()
				}
				clear(data)
			}()
		}},
	} {
		t.Run(op.fault, func(t *testing.T) {
			c := cases[slices.IndexFunc(cases, func(c conformance.AsyncCase) bool { return c.Name == op.found })]
			err := c.Run(t.Context(), func(data []byte, failure error) ops.Op {
				return ops.Op{Async: func(ctx context.Context, done callback.Done) { op.async(ctx, done, data, failure) }}
			}, asyncOptionsFor(op.rule))
			require.Regexp(t, "broken rule: .*"+op.rule, err)
		})
	}
}
