package conformance_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/testsupport/emulator"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil/conformance"
)

func caseNamed(t *testing.T, name string) conformance.Case {
	cases := conformance.Cases()
	i := slices.IndexFunc(cases, func(c conformance.Case) bool { return c.Name == name })
	require.GreaterOrEqual(t, i, 0, name)
	return cases[i]
}

func requireViolation(t *testing.T, err error, rule string) conformance.Violation {
	violation, ok := errors.AsType[*conformance.Violation](err)
	require.True(t, ok, "%v", err)
	require.Contains(t, violation.Rule, rule, "%v", err)
	return *violation
}

func TestACaseChoosesItsSizes(t *testing.T) {
	full, short := conformance.Options{}, conformance.Options{Short: true}
	basic, many := caseNamed(t, "door/order"), caseNamed(t, "scale/ranks")
	assert.Equal(t, []int{1, 2, 3, 5}, basic.Sizes(nil, full))
	assert.Equal(t, []int{7, 1}, basic.Sizes([]int{7, 1}, short))
	assert.Contains(t, many.Sizes(nil, full), 65)
	assert.Equal(t, []int{9}, many.Sizes(nil, short))
	assert.Equal(t, []int{3}, many.Sizes([]int{3, 1}, full))
	assert.Equal(t, []int{12, 4}, many.Sizes([]int{1, 4, 12}, full))
}

func TestADeclarationSkipsOnlyTheCasesThatNeedIt(t *testing.T) {
	skippedBy := func(opts conformance.Options) (names []string) {
		for _, c := range conformance.Cases() {
			if c.Skip(5, opts) != c.Skip(5, conformance.Options{}) {
				names = append(names, c.Name)
			}
		}
		return names
	}
	assert.Equal(t, []string{"collectives/rankorder"}, skippedBy(conformance.Options{CannotKeepRankOrder: true}))
	assert.Equal(t, []string{"settings/tls"}, skippedBy(conformance.Options{CannotEncrypt: true}))
	assert.Equal(t, []string{"settings/host", "settings/ipv6"}, skippedBy(conformance.Options{CannotChooseHost: true}))
	assert.Equal(t, []string{"settings/peertimeout", "contexts/slow"}, skippedBy(conformance.Options{CannotTimeOut: true}))
	assert.Contains(t, skippedBy(conformance.Options{CannotAuthenticate: true}), "settings/wrongsecret")
}

// stuck never returns from Exchange before it is closed.
type stuck struct {
	backend.Backend
	closed chan struct{}
}

func (s stuck) Exchange(context.Context, []backend.Message, []backend.Message) error {
	<-s.closed
	return errors.New("closed")
}

func (s stuck) Close(cause error) error {
	close(s.closed)
	return s.Backend.Close(cause)
}

func TestAHangShowsWhereTheBackEndIs(t *testing.T) {
	err := caseNamed(t, "door/order").Run(t.Context(), func(ctx context.Context, job backend.Job) (backend.Backend, error) {
		b, err := local.Open(ctx, job)
		return stuck{b, make(chan struct{})}, err
	}, 2, conformance.Options{Timeout: 300 * time.Millisecond})
	violation := requireViolation(t, err, "no call hangs")
	assert.Contains(t, violation.Input, "exchanging messages of [16 16 16] bytes")
	assert.Regexp(t, `conformance_test\.stuck\.Exchange .*case_test\.go:\d+`, violation.Detail)
}

// backwards adds from the last rank down, unless it has been asked for rank order.
type backwards struct {
	backend.Backend
	rankOrder bool
}

func (b backwards) AllReduce(ctx context.Context, dst, src tensor.Buffer, op backend.ReduceOp) error {
	if b.rankOrder {
		return errors.ErrUnsupported
	}
	all := tensor.NewBuffer(src.DType(), b.Size()*src.Len())
	err := collective.New(b.Backend).AllGather(ctx, all, src)
	srcs := slices.Collect(slices.Chunk(all.Bytes(), len(src.Bytes())))
	slices.Reverse(srcs)
	kernel.Reduce(src.DType(), kernel.Op(op), [][]byte{dst.Bytes()}, srcs)
	return err
}

func TestAnotherOrderIsAllowedUnlessRankOrderIsSet(t *testing.T) {
	open := func(ctx context.Context, job backend.Job) (backend.Backend, error) {
		b, err := local.Open(ctx, job)
		return backwards{b, job.RankOrder}, err
	}
	for _, name := range []string{"collectives/rankorder", "collectives/samebits", "numbers/floats", "numbers/halves"} {
		assert.NoError(t, caseNamed(t, name).Run(t.Context(), open, 5, conformance.Options{Short: true}))
	}
}

func TestABackEndWithNoNetworkSkipsItsSettings(t *testing.T) {
	var reasons []string
	opts := conformance.Options{OnSkip: func(reason string) { reasons = append(reasons, reason) }}
	for _, name := range []string{"settings/wrongsecret", "settings/tls", "settings/peertimeout", "settings/host"} {
		assert.NoError(t, caseNamed(t, name).Run(t.Context(), local.Open, 2, opts))
	}
	assert.Len(t, reasons, 4)
}

func TestAnIgnoredSettingIsFound(t *testing.T) {
	emulator.Skip(t, "the user namespace may not attach the filter by which the kit looks at what a socket carries")
	if runtime.GOOS != "linux" {
		t.Skip("the kit finds a back end's sockets only on Linux")
	}
	for _, c := range []struct {
		name, rule string
		ignore     func(*backend.Job)
	}{
		{"settings/host", "Job.Host", func(job *backend.Job) { job.Host = "" }},
		{"settings/tls", "encrypted", func(job *backend.Job) { job.TLS = false }},
		{"settings/lastnosecret", "has to prove", func(job *backend.Job) { job.Secret = "" }},
	} {
		err := caseNamed(t, c.name).Run(t.Context(), func(ctx context.Context, job backend.Job) (backend.Backend, error) {
			c.ignore(&job)
			return tcp.Open(ctx, job)
		}, 2, conformance.Options{})
		requireViolation(t, err, c.rule)
	}
}

func TestAFactoryThatSwapsUnequallyIsToldSo(t *testing.T) {
	err := caseNamed(t, "failure/sending").Run(t.Context(), func(ctx context.Context, job backend.Job) (backend.Backend, error) {
		b, err := local.Open(ctx, job)
		if err == nil && job.Rank == 1 {
			_, err = job.Swap(ctx, nil)
		}
		return b, err
	}, 2, conformance.Options{})
	assert.ErrorContains(t, err, "more often on one rank")
}
