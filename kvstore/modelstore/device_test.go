package modelstore_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/kvstore/internal/pieces"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/tensor"
)

var errFault = errors.New("the copy engine has faulted")

// upload puts a model on a device, but for the tensors that it names.
func upload(d *mockdevice.Device, m model, onHost ...string) model {
	moved := maps.Clone(m)
	for name, t := range m {
		if !slices.Contains(onHost, name) {
			moved[name] = d.Upload(t)
		}
	}
	return moved
}

func download(t testing.TB, m model) model {
	moved := model{}
	for name, one := range m {
		moved[name] = mockdevice.Download(t, one)
	}
	return moved
}

// emptyLike returns device tensors that have no memory yet.
func emptyLike(d *device.Device, m model) model {
	empty := model{}
	for name, t := range m {
		empty[name] = d.Empty(t.DType(), t.Shape()...)
	}
	return empty
}

func checkpointOf(iteration int, m model) *modelstore.Checkpoint {
	return &modelstore.Checkpoint{Iteration: iteration, Tensors: m}
}

func openFolder(t *testing.T, e *engine.Engine, dir string, keep int) *modelstore.Folder {
	return must(modelstore.NewFolder(t.Context(), e, dir, modelstore.FolderConfig{Keep: keep}))
}

func TestAFileDoesNotDependOnWhereItsTensorsLive(t *testing.T) {
	ctx, e, d := t.Context(), newEngine(t), mockdevice.Open(t)
	host := sample(1).Tensors
	host["large"] = tensortest.Noise(1, tensor.F16, staging.PieceBytes/2+3)
	host["odd"] = tensortest.Noise(2, tensor.U8, 7)
	host["zeros"] = tensor.New[float64](5)
	host["view"] = host["large"].Slice(3, 9)
	want := must(modelstore.Save(t.TempDir(), checkpointOf(1, host), 0))

	live := upload(d, host, "odd", "steps")
	live["half"], live["view"] = mockdevice.Open(t).Upload(host["half"]), live["large"].Slice(3, 9)
	live["zeros"] = d.Zeros(tensor.F64, 5)
	saved := openFolder(t, e, t.TempDir(), 0).Save(ctx, checkpointOf(1, live))
	require.NoError(t, e.Wait(ctx, saved))
	live["zeros"] = d.Zeros(tensor.F64, 5)
	for _, path := range []string{saved.Path(), must(modelstore.Save(t.TempDir(), checkpointOf(1, live), 0))} {
		assert.True(t, slices.Equal(must(os.ReadFile(want)), must(os.ReadFile(path))))
	}

	into := emptyLike(d.Device, host)
	into["odd"], into["view"] = tensor.New[uint8](7), into["large"].Slice(3, 9)
	into["__kvstore__/rate"] = d.Upload(floats(3)) // The file lacks it, so it becomes zero.
	host["__kvstore__/rate"] = floats(0)
	require.NoError(t, e.Wait(ctx, modelstore.LoadInto(ctx, e, want, into)))
	assert.True(t, equalModels(host, download(t, into)))
}

func TestManySmallDeviceTensorsTakeOneWaitEachWay(t *testing.T) {
	ctx, e, d := t.Context(), newEngine(t), mockdevice.Open(t)
	host := model{}
	for i := range 200 {
		host[fmt.Sprint(i)] = tensortest.Noise(i, tensor.F32, 1+i)
	}
	live, into, f := upload(d, host), emptyLike(d.Device, host), openFolder(t, e, t.TempDir(), 0)
	var store *modelstore.Store
	for i, call := range []func(){
		func() { f.Save(ctx, checkpointOf(1, live)) },
		func() { f.LoadLatest(ctx, into) },
		func() { must(modelstore.Save(t.TempDir(), checkpointOf(1, live), 0)) },
		func() { store = must(modelstore.New(ctx, e, into, modelstore.Config{})) },
		func() { store.Restore(ctx, 0) },
	} {
		before := d.Mock.Counts().Events
		call()
		require.NoError(t, e.WaitAll(ctx))
		assert.Equal(t, before+1, d.Mock.Counts().Events, "call %d", i)
	}
	assert.True(t, equalModels(host, download(t, into)))
}

// opaqueHandles is a device on which, as in OpenCL, only the tensors of one block can overlap.
type opaqueHandles struct{ *mockdevice.Accelerator }

func (opaqueHandles) Info() device.Info { return device.Info{} }

func TestTiedWeightsOnADeviceAreFoundBeforeTheyHaveMemory(t *testing.T) {
	ctx, e := t.Context(), newEngine(t)
	opaque := must(device.New("opaque", opaqueHandles{new(mockdevice.Accelerator)}, device.Config{}))
	defer func() { assert.NoError(t, opaque.Close()) }()
	for _, d := range []*device.Device{mockdevice.Open(t).Device, opaque} {
		load := func(file, into model) error {
			return e.Wait(ctx, modelstore.LoadInto(ctx, e, must(modelstore.Save(t.TempDir(), checkpointOf(0, file), 0)), into))
		}
		file := model{"in": floats(1, 2, 3), "other": floats(4, 5, 6)}
		into := emptyLike(d, file)
		into["out"] = into["in"].Slice(1, 3)
		require.NoError(t, load(file, into))
		assert.True(t, equalModels(model{"in": file["in"], "other": file["other"], "out": floats(2, 3)}, download(t, into)))

		// A runtime may wrap the same memory twice.
		into["out"] = d.Wrap(must(d.Locate(into["out"].Buffer())), tensor.F32, 2)
		file["out"] = floats(2, 4)
		assert.ErrorContains(t, load(file, into), `"in" and "out" share their memory, and differ in the file`)

		into["out"] = d.Empty(tensor.F32, 2)
		delete(file, "out")
		assert.ErrorContains(t, load(file, into), `"out" is missing`)
	}
}

func TestASaveThatADeviceFailsLeavesTheFolderAsItWas(t *testing.T) {
	ctx, e, dir := t.Context(), newEngine(t), t.TempDir()
	d, f := mockdevice.Open(t), openFolder(t, e, dir, 1)
	live := upload(d, sample(2).Tensors)
	save(t, dir, 1, 1)
	failsWith := func(cause error, m model, fault func()) {
		t.Helper()
		fault()
		assert.ErrorIs(t, e.Wait(ctx, f.Save(ctx, checkpointOf(2, m))), cause)
		fault()
		_, err := modelstore.Save(dir, checkpointOf(2, m), 1)
		assert.ErrorIs(t, err, cause)
		requireOnly(t, dir, 1)
	}
	failsWith(errFault, live, func() { d.Mock.FailAfter(1, errFault) })
	failsWith(device.ErrOutOfMemory, model{"huge": mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: 1}).Zeros(tensor.F32, 9)}, func() {})
	lost := mockdevice.Open(t)
	failsWith(device.ErrLost, upload(lost, sample(2).Tensors), func() { lost.Mock.Lose(errFault) })

	require.NoError(t, e.Wait(ctx, f.Save(ctx, checkpointOf(2, live))))
	requireOnly(t, dir, 2)
	requireLatest(t, dir, sample(2))
}

func TestALoadWithNoRoomOnTheDeviceChangesNothing(t *testing.T) {
	ctx, e, dir := t.Context(), newEngine(t), t.TempDir()
	d, f := mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: 1024}), openFolder(t, e, dir, 0)
	file := model{"a": floats(1), "b": floats(2), "c": tensor.New[float32](1024)}
	must(modelstore.Save(dir, checkpointOf(1, file), 0))
	must(modelstore.Save(dir, checkpointOf(2, file), 0))
	into := model{"a": floats(7), "b": d.Upload(floats(8)), "c": d.Empty(tensor.F32, 1024)}
	for _, loaded := range []*modelstore.Loaded{f.LoadLatest(ctx, into), f.Rewind(ctx, 1, into)} {
		err := e.Wait(ctx, loaded)
		assert.ErrorIs(t, err, device.ErrOutOfMemory)
		assert.ErrorContains(t, err, `the tensor "c"`)
		assert.Empty(t, loaded.Damaged())
	}
	requireOnly(t, dir, 1, 2)
	require.NoError(t, e.Wait(ctx, into["a"], into["b"], into["c"]))
	delete(into, "c")
	assert.True(t, equalModels(model{"a": floats(7), "b": floats(8)}, download(t, into)))
}

func TestALoadThatFaultsLeavesItsTensorsFailed(t *testing.T) {
	ctx, e, d := t.Context(), newEngine(t), mockdevice.Open(t)
	path, into := save(t, t.TempDir(), 1, 0), upload(d, zerosLike(sample(1).Tensors), "steps")
	d.Mock.FailAfter(1, errFault)
	require.ErrorIs(t, e.Wait(ctx, modelstore.LoadInto(ctx, e, path, into)), errFault)
	for _, one := range into {
		assert.ErrorIs(t, e.Wait(ctx, one), errFault)
	}
	require.NoError(t, e.Wait(ctx, modelstore.LoadInto(ctx, e, path, into), into["half"]))
	assert.True(t, equalModels(sample(1).Tensors, download(t, into)))
}

func TestALoadToADeviceTakesBoundedHostMemory(t *testing.T) {
	ctx, e, d := t.Context(), newEngine(t), mockdevice.Open(t)
	file := model{"a": tensortest.Noise(1, tensor.U8, 5), "b": tensortest.Noise(2, tensor.U8, 4*staging.PieceBytes-5)}
	path, into := must(modelstore.Save(t.TempDir(), checkpointOf(0, file), 0)), emptyLike(d.Device, file)
	require.NoError(t, e.Wait(ctx, modelstore.LoadInto(ctx, e, path, into)))
	assert.LessOrEqual(t, d.Stats().PeakPageLocked, int64(2*staging.PieceBytes))
	assert.True(t, equalModels(file, download(t, into)))
}

func TestRanksMayDifferInWhereTheirTensorsLive(t *testing.T) {
	dir, devices := t.TempDir(), []*mockdevice.Device{mockdevice.Open(t), nil, mockdevice.Open(t)}
	placed := func(m member, tensors model) model {
		if d := devices[m.g.Rank()]; d != nil {
			return upload(d, tensors)
		}
		return tensors
	}
	require.NoError(t, job(dir, threeRanks, func(ctx context.Context, m member) {
		c := m.part(1)
		c.Tensors = placed(m, c.Tensors)
		assert.NoError(t, m.e.Wait(ctx, m.Save(ctx, c)))

		// Rank 2 copies the two tensors that it hashes, and then the two that it writes.
		c.Iteration = 2
		for successes := range 4 {
			if m.g.Rank() == 2 {
				devices[2].Mock.FailAfter(successes, errFault)
			}
			err := m.e.Wait(ctx, m.Save(ctx, c))
			assert.ErrorContains(t, err, errFault.Error())
			assert.True(t, m.g.Rank() == 2 || errors.As(err, new(*collective.RankError)))
		}

		c.Tensors["dense"] = placed(m, model{"": floats(float32(m.g.Rank() / 2))})[""]
		assert.ErrorContains(t, m.e.Wait(ctx, m.Save(ctx, c)), `"dense" differs between ranks 0 and 2`)
	}))
	requireLatest(t, dir, whole(1))

	require.NoError(t, job(dir, []int{0, 7, 7, tableRows}, func(ctx context.Context, m member) {
		live := placed(m, zerosLike(m.part(1).Tensors))
		cramped := maps.Clone(live)
		if m.g.Rank() == 2 {
			cramped["dense"] = mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: 1}).Empty(tensor.F32, 1)
		}
		assert.ErrorIs(t, m.e.Wait(ctx, m.LoadLatest(ctx, cramped)), device.ErrOutOfMemory)
		assert.True(t, equalModels(zerosLike(live), download(t, live)))

		assert.NoError(t, m.e.Wait(ctx, m.LoadLatest(ctx, live)))
		assert.True(t, equalModels(m.part(1).Tensors, download(t, live)))
	}))
}

func TestPiecesMayBeOnADevice(t *testing.T) {
	d, dir := mockdevice.Open(t), t.TempDir()
	want := model{"runs": tensortest.Noise(1, tensor.F32, 9), "same": tensortest.Noise(2, tensor.U8, staging.PieceBytes+1), "none": floats()}
	models := []model{want, upload(d, want)}
	onRanks(t, dir, 2, func(f pieces.Folder, rank int) {
		m := models[rank]
		_, err := pieces.Save(f, pieces.Contents{Pieces: []pieces.Piece{
			runOf(m, "runs", 4*rank, 4+5*rank), pieceOf("same", pieces.Replicated, m["same"]), pieceOf("none", pieces.Replicated, m["none"]),
		}}, 0, nil)
		assert.NoError(t, err)
	})
	requireLatest(t, dir, checkpointOf(0, want))

	c, _, err := pieces.OpenLatest(pieces.Folder{Dir: dir}, nil)
	require.NoError(t, err)
	defer c.Close()
	into := d.Empty(tensor.F32, 5)
	require.NoError(t, c.Read("runs", 2, into.Buffer()))
	assert.Equal(t, want["runs"].Slice(2, 7).Buffer().Bytes(), mockdevice.Download(t, into).Buffer().Bytes())
}

func TestEachReplayOfASaveReadsTheDeviceAgain(t *testing.T) {
	ctx, e, d, dir := t.Context(), newEngine(t), mockdevice.Open(t), t.TempDir()
	f, source, live := openFolder(t, e, dir, 0), floats(0), d.Empty(tensor.F32, 1)
	replay := replaytest.Record(t, e, func(ctx context.Context) {
		device.Copy(ctx, e, live, source)
		f.Save(ctx, checkpointOf(1, model{"w": live}))
	})
	for _, value := range []float32{1, 2} {
		tensor.Data[float32](source)[0] = value
		replay(ctx)
		require.NoError(t, e.WaitAll(ctx))
		requireLatest(t, dir, checkpointOf(1, model{"w": floats(value)}))
	}
}

// deviceStore is a store of a model with one tensor on the host and two on a device, which all hold the same number.
type deviceStore struct {
	*modelstore.Store
	t    *testing.T
	e    *engine.Engine
	d    *mockdevice.Device
	live model
}

func newDeviceStore(t *testing.T, keep int) deviceStore {
	s := deviceStore{t: t, e: newEngine(t), d: mockdevice.Open(t)}
	s.live = model{"a": s.d.Zeros(tensor.F32, 1), "b": s.d.Zeros(tensor.F32, 1), "host": floats(0)}
	s.Store = must(modelstore.New(t.Context(), s.e, s.live, modelstore.Config{Keep: keep}))
	return s
}

func allOf(value int) model {
	return model{"a": floats(float32(value)), "b": floats(float32(value)), "host": floats(float32(value))}
}

func (s deviceStore) set(value int) {
	for name, from := range allOf(value) {
		device.Copy(s.t.Context(), s.e, s.live[name], from)
	}
	require.NoError(s.t, s.e.WaitAll(s.t.Context()))
}

func (s deviceStore) requireKept(iterations ...int) {
	s.t.Helper()
	require.Equal(s.t, iterations, must(s.Iterations(s.t.Context())))
	for _, iteration := range iterations {
		require.NoError(s.t, s.Read(s.t.Context(), iteration, func(m model) error {
			assert.True(s.t, equalModels(allOf(iteration), m), "iteration %d", iteration)
			return nil
		}))
	}
}

func TestAStoreKeepsADeviceModelOnTheHost(t *testing.T) {
	ctx, s := t.Context(), newDeviceStore(t, 3)
	assert.Equal(t, 12, s.ModelBytes())
	for i := 1; i <= 4; i++ {
		s.set(i)
		s.Snapshot(ctx, i)
	}
	s.requireKept(2, 3, 4)
	s.Rewind(ctx, 3)
	s.requireKept(2, 3)
	assert.True(t, equalModels(allOf(3), download(t, s.live)))
	s.Reset(ctx)
	s.set(9)
	s.Restore(ctx, 0)
	require.NoError(t, s.Wait(ctx))
	assert.True(t, equalModels(allOf(3), download(t, s.live)))
}

func TestASnapshotThatADeviceFailsDropsNothing(t *testing.T) {
	ctx, s := t.Context(), newDeviceStore(t, 1)
	s.set(1)
	s.d.Mock.FailAfter(1, errFault)
	s.Snapshot(ctx, 1)
	require.ErrorIs(t, s.Wait(ctx), errFault)
	s.requireKept(0)
	s.Snapshot(ctx, 1)
	s.requireKept(1)

	s.d.Mock.Lose(errFault)
	s.Snapshot(ctx, 2)
	require.ErrorIs(t, s.Wait(ctx), device.ErrLost)
	s.requireKept(1)
}

func TestARewindOfAStoreFailsTheModelOnlyOnceItHasBegunToCopy(t *testing.T) {
	ctx, s := t.Context(), newDeviceStore(t, 2)
	s.set(1)
	s.Snapshot(ctx, 1)
	s.requireKept(0, 1)
	s.d.Mock.FailAfter(1, errFault)
	s.Rewind(ctx, 0)
	require.ErrorIs(t, s.e.Wait(ctx, s.live["a"]), errFault)
	s.requireKept(0, 1)
	s.Restore(ctx, 1)
	require.NoError(t, s.e.Wait(ctx, s.live["a"]))

	require.NoError(t, s.d.Close())
	s.Rewind(ctx, 0)
	require.ErrorIs(t, s.Wait(ctx), device.ErrClosed)
	require.NoError(t, s.e.Wait(ctx, s.live["host"]))
	assert.Equal(t, []float32{1}, tensor.Data[float32](s.live["host"]))
	s.requireKept(0, 1)
}
