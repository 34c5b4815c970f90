package varflow_test

import (
	"context"
	"os"
	"path"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/collective/shm"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/elastic/rendezvous"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
	"github.com/varflow/varflow/testutil/conformance"
	"github.com/varflow/varflow/testutil/timing"
)

// Every exported function that takes a context, outside package engine, is in one of these three lists.
var (
	// blockingCalls fail Record. They begin with recording.Forbid.
	blockingCalls = []any{
		(*callback.Future).Wait,

		collective.Init, collective.OpenBuiltIn, collective.RunLocal, (*collective.Group).AllGather, (*collective.Group).AllReduce,
		(*collective.Group).AllToAll, (*collective.Group).Barrier, (*collective.Group).Broadcast, (*collective.Group).Duplicate,
		(*collective.Group).Recv, (*collective.Group).RecvFunc, (*collective.Group).ReduceScatter, (*collective.Group).Send,
		(*collective.Group).Split,

		backend.Reconnect, local.Open, shm.Open, tcp.Meet, tcp.Open, (*tcp.Meeting).Swap,

		horovod.BroadcastValue[int], horovod.New, (*horovod.Optimizer).Wait, (*horovod.Session).AllReduceBuffers,
		(*horovod.Session).Close, (*horovod.Session).Join,

		kvstore.New, (*kvstore.Store).Barrier, (*kvstore.Store).Close, (*kvstore.Store).Command, (*kvstore.Store).ConfigureProfiler,
		(*kvstore.Store).DumpProfiler, (*kvstore.Store).PauseProfiler, (*kvstore.Store).Restore, (*kvstore.Store).ResumeProfiler,
		(*kvstore.Store).SetLearningRate, (*kvstore.Store).Snapshot, (*kvstore.Store).StartProfiler, (*kvstore.Store).StopProfiler,
		(*kvstore.Store).Save, (*kvstore.Store).LoadLatest,

		elastic.Run, rendezvous.Open,

		device.CopyBuffer, (*tensor.Tensor).CheckFinite, (*horovod.Output).CheckFinite,

		modelstore.NewFolder, (*modelstore.Folder).Close, (*modelstore.Folder).Wait, (*modelstore.Store).Iterations,
		(*modelstore.Store).Read, (*modelstore.Store).Wait,

		(*optim.Optimizer).Update, (*optim.Optimizer).UpdateRows,

		conformance.AsyncCase.Run, conformance.Case.Run, conformance.Case.RunIn, conformance.Case.RunRank, timing.Run,
	}

	// pushingCalls replay as if they were made again. One that takes any state when it pushes begins with ops.AtReplay.
	// The replay_test.go of its package shows that.
	pushingCalls = []any{
		(*horovod.Optimizer).Flush, (*horovod.Optimizer).Step, (*horovod.Session).AllGather, (*horovod.Session).AllReduce,
		(*horovod.Session).AllToAll, (*horovod.Session).Barrier, (*horovod.Session).Broadcast, (*horovod.Session).BroadcastParameters,
		(*horovod.Session).BroadcastState, (*horovod.Session).Gather, (*horovod.Session).GroupedAllReduce,
		(*horovod.Session).ReduceScatter, (*horovod.Session).Scatter, (*horovod.Session).AllGatherInto, (*horovod.Session).Send,
		(*horovod.Session).Recv,

		(*kvstore.Store).Broadcast, (*kvstore.Store).Init, (*kvstore.Store).Pull, (*kvstore.Store).PullRows, (*kvstore.Store).Push,
		(*kvstore.Store).PushPull, (*kvstore.Store).PushRows, (*kvstore.Store).LookUpRows, (*kvstore.Store).InitTable,

		modelstore.LoadInto, modelstore.New, (*modelstore.Folder).LoadInto, (*modelstore.Folder).LoadLatest, (*modelstore.Folder).Rewind,
		(*modelstore.Folder).Save, (*modelstore.Store).Reset, (*modelstore.Store).Restore, (*modelstore.Store).Rewind,
		(*modelstore.Store).Snapshot,

		linalg.AddRow, linalg.Axpy, linalg.Copy, linalg.Fill, linalg.Gemm, linalg.MatMul, linalg.Scale, linalg.SumRows,

		(*optim.Optimizer).Step, (*elastic.View).Commit, device.Copy, (*device.Queue).Push,
	}

	// otherCalls only look at their context, add to it, or hand it to the user's function.
	otherCalls = []any{horovod.WithStep, ops.AtReplay, ops.InputErr, kvstore.UpdaterFunc.Update}
)

// nameOfCall returns a function's package and name, such as "horovod" and "Session.Join".
func nameOfCall(call any) (pkg, name string) {
	full := runtime.FuncForPC(reflect.ValueOf(call).Pointer()).Name()
	pkg, name, _ = strings.Cut(strings.TrimPrefix(full, module), ".")
	return pkg, strings.NewReplacer("(*", "", ")", "", "[...]", "").Replace(name)
}

func TestEveryCallWithAContextEitherReplaysOrFailsRecord(t *testing.T) {
	api, err := os.ReadFile("api/varflow.txt")
	require.NoError(t, err)
	takesContext := regexp.MustCompile(`(?m)^pkg (\S+), (?:func|method \(\*?(\w+)[^)]*\)) (\w+)(?:\[.*?\])?\(context\.Context`)
	var exported, listed []string
	for _, match := range takesContext.FindAllStringSubmatch(string(api), -1) {
		if pkg, receiver, name := match[1], match[2], match[3]; pkg != "engine" {
			exported = append(exported, pkg+" "+strings.TrimPrefix(receiver+"."+name, "."))
		}
	}
	for _, call := range slices.Concat(blockingCalls, pushingCalls, otherCalls) {
		pkg, name := nameOfCall(call)
		listed = append(listed, pkg+" "+name)
	}
	assert.ElementsMatch(t, exported, listed, "each call belongs in one of the lists in this file")
}

// With a nil receiver and zero arguments, a call that did anything before it refused would panic or give another error.
func TestABlockingCallRefusesBeforeAllElse(t *testing.T) {
	e := testutil.Engine(t, engine.Config{})
	for _, call := range blockingCalls {
		pkg, name := nameOfCall(call)
		if !strings.Contains(name, ".") {
			name = path.Base(pkg) + "." + name
		}
		t.Run(name, func(t *testing.T) {
			replaytest.Refused(t, e, name, func(ctx context.Context) error { return callWithZeros(ctx, reflect.ValueOf(call)) })
		})
	}
}

func callWithZeros(ctx context.Context, call reflect.Value) error {
	var arguments []reflect.Value
	for parameter := range call.Type().Ins() {
		if parameter == reflect.TypeFor[context.Context]() {
			arguments = append(arguments, reflect.ValueOf(ctx))
		} else {
			arguments = append(arguments, reflect.Zero(parameter))
		}
	}
	if call.Type().IsVariadic() {
		arguments = arguments[:len(arguments)-1]
	}
	results := call.Call(arguments)
	err, _ := results[len(results)-1].Interface().(error)
	return err
}

func TestEveryPushingCallIsInItsPackagesTestsOfReplay(t *testing.T) {
	for _, call := range pushingCalls {
		pkg, name := nameOfCall(call)
		tests, err := os.ReadFile(path.Join(pkg, "replay_test.go"))
		require.NoError(t, err)
		assert.True(t, strings.Contains(string(tests), path.Ext("."+name)+"(ctx"), "%s/replay_test.go does not call %s", pkg, name)
	}
}
