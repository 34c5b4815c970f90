package modelstore_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func fileOf(t *testing.T, tensors model) string {
	return must(modelstore.Save(t.TempDir(), &modelstore.Checkpoint{Tensors: tensors}, 0))
}

// loadInto runs the load on an engine of its own.
func loadInto(t *testing.T, path string, tensors model) error {
	e := newEngine(t)
	modelstore.LoadInto(t.Context(), e, path, tensors)
	return e.Close(t.Context())
}

func TestAServerSwapsWeightsBetweenRequests(t *testing.T) {
	ctx, e := t.Context(), newEngine(t)
	live := model{"a": floats(0), "b": floats(0)}
	paths := []string{fileOf(t, model{"a": floats(1), "b": floats(10)}), "absent", fileOf(t, model{"a": floats(2), "b": floats(20)})}
	answers := make([]float32, 30)
	for i := range answers {
		modelstore.LoadInto(ctx, e, paths[i%3], live)
		e.Push(ctx, ops.Op{Run: func(context.Context) error {
			answers[i] = tensor.Data[float32](live["a"])[0] + tensor.Data[float32](live["b"])[0]
			return nil
		}}, vars.Read(live["a"]), vars.Read(live["b"]))
	}
	require.ErrorIs(t, e.WaitAll(ctx), os.ErrNotExist)
	for i, answer := range answers {
		require.Equal(t, []float32{11, 11, 22}[i%3], answer, "request %d", i)
	}
}

func TestALoadThatDoesNotFitNamesAllAndChangesNothing(t *testing.T) {
	ctx, e := t.Context(), newEngine(t)
	path := fileOf(t, model{"fits": floats(1), "shape": floats(1, 2), "dtype": floats(1), "more": floats(1)})
	live := model{"fits": floats(0), "shape": tensor.New[float32](2, 1), "dtype": tensor.New[int32](1), "absent": floats(0)}
	loaded := modelstore.LoadInto(ctx, e, path, live)
	err := e.Wait(ctx, loaded)
	require.ErrorIs(t, err, collective.ErrMismatch)
	require.ErrorContains(t, err, `"absent" is missing; "dtype" is float32[1] in the file, not int32[1]; `+
		`"shape" is float32[2] in the file, not float32[2 1]`)
	require.Empty(t, loaded.Path())
	require.NoError(t, e.Wait(ctx, live["fits"]))
	require.NoError(t, e.WaitAll(ctx))
	require.True(t, equalModels(zerosLike(live), live))

	require.ErrorContains(t, loadInto(t, path, model{"fits": nil}), `"fits" is nil`)
}

func TestDamageAtTheEndOfAFileChangesNoTensor(t *testing.T) {
	saved := model{"a": tensortest.Noise(1, tensor.U8, 9<<20), "z": tensortest.Noise(2, tensor.U8, 1<<20)}
	format1 := write(t, filepath.Join(t.TempDir(), "v1"), must(os.ReadFile("testdata/v1.safetensors")))
	format2 := fileOf(t, saved)
	for path, live := range map[string]model{format1: zerosLike(sample(12).Tensors), format2: zerosLike(saved)} {
		flipLastByte(t, path)
		require.ErrorContains(t, loadInto(t, path, live), "checksum")
		require.True(t, equalModels(zerosLike(live), live))
	}

	part := model{"a": tensor.New[uint8](9 << 20)}
	require.NoError(t, loadInto(t, format2, part), "it reads only what is asked for")
	require.True(t, equalModels(model{"a": saved["a"]}, part))
}

func TestOnlyALoadThatSucceedsHeals(t *testing.T) {
	ctx, r := startRun(t, modelstore.FolderConfig{})
	fail(ctx, r.e, r.w)
	require.ErrorIs(t, r.e.Wait(ctx, r.LoadLatest(ctx, model{"w": r.w})), modelstore.ErrNoCheckpoint)
	require.ErrorIs(t, r.e.Wait(ctx, r.w), errStep)

	r.Save(ctx, trained(3))
	r.LoadLatest(ctx, model{"w": r.w})
	require.EqualValues(t, 3, r.weight(t))
}

func TestASliceOfAFailedTensorFailsTheLoadBeforeAnythingChanges(t *testing.T) {
	ctx, r := startRun(t, modelstore.FolderConfig{})
	flat := floats(9, 9)
	slice := model{"w": flat.Slice(0, 1)}
	r.Save(ctx, &modelstore.Checkpoint{Iteration: 1, Tensors: model{"w": floats(1), "flat": floats(1, 2)}})
	r.train(ctx, 2)
	fail(ctx, r.e, flat)
	rewound := r.Rewind(ctx, 1, slice)
	require.ErrorIs(t, r.e.Wait(ctx, rewound), errStep)
	require.Zero(t, rewound.Iteration())
	requireOnly(t, r.dir, 1, 2)

	r.e.Clear(ctx, flat)
	require.NoError(t, r.e.Wait(ctx, r.Rewind(ctx, 1, slice)))
	require.Equal(t, []float32{1, 9}, tensor.Data[float32](flat))

	fail(ctx, r.e, flat)
	r.LoadLatest(ctx, model{"w": slice["w"], "flat": flat})
	require.NoError(t, r.e.Wait(ctx, flat), "with the whole tensor it heals")
}

func TestALoadWaitsForItsDownloadAndNotForASaver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, r := startRun(t, modelstore.FolderConfig{})
		download, path := vars.New("download"), filepath.Join(r.dir, nameOf(1))
		downloaded, lastRequestEnds := hold(ctx, r.e, download), hold(ctx, r.e, r.w)
		modelstore.LoadInto(ctx, r.e, path, model{"w": r.w}, download)
		synctest.Wait()
		must(modelstore.Save(r.dir, trained(1), 1))
		downloaded()
		synctest.Wait()

		// The file has been checked, and is pruned before it is applied.
		must(modelstore.Save(r.dir, trained(2), 1))
		requireOnly(t, r.dir, 2)
		lastRequestEnds()
		require.EqualValues(t, 1, r.weight(t))
	})
}

func TestARewindRenamesNothingBeforeTheEarlierWritesToItsTensorsHaveEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, r := startRun(t, modelstore.FolderConfig{})
		r.train(ctx, 1, 2)
		require.NoError(t, r.Wait(ctx))
		gate := vars.New("gate")
		release := hold(ctx, r.e, gate)
		modelstore.LoadInto(ctx, r.e, filepath.Join(r.dir, nameOf(2)), model{"w": r.w}, gate)
		r.Rewind(ctx, 1, model{"w": r.w})
		synctest.Wait()
		assert.Equal(t, []string{nameOf(1), nameOf(2)}, namesIn(r.dir))
		release()
		require.NoError(t, r.e.WaitAll(ctx))
		require.EqualValues(t, 1, r.weight(t))
	})
}

func TestAFileThatChangesInPlaceAfterItsCheckFailsTheTensors(t *testing.T) {
	plain := framed(`{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}`, 0, 0, 0, 0)
	for path, change := range map[string]func(t testing.TB, path string){
		fileOf(t, trained(1).Tensors):                        flipLastByte,
		write(t, filepath.Join(t.TempDir(), "plain"), plain): func(t testing.TB, path string) { write(t, path, append(plain, 1)) },
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, e, w := t.Context(), newEngine(t), floats(0)
			release := hold(ctx, e, w)
			modelstore.LoadInto(ctx, e, path, model{"w": w})
			synctest.Wait()
			change(t, path)
			release()
			require.ErrorContains(t, e.Wait(ctx, w), "partly overwritten")
		})
	}
}

func TestACancelledLoadChangesNothing(t *testing.T) {
	ctx, r := startRun(t, modelstore.FolderConfig{})
	r.Save(ctx, trained(1))
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	require.ErrorIs(t, r.e.Wait(ctx, r.LoadLatest(cancelled, model{"w": r.w})), context.Canceled)
	require.Zero(t, r.weight(t))
}

func TestTensorsThatShareMemory(t *testing.T) {
	flat := floats(0, 0, 0)
	live := model{"embedding": flat, "head": flat, "tail": flat.Slice(1, 3)}
	for i, file := range []model{
		{"embedding": floats(1, 2, 3)},
		{"head": floats(2, 2, 3)},
		{"embedding": floats(3, 2, 3), "head": floats(3, 2, 3), "tail": floats(2, 3)},
	} {
		require.NoError(t, loadInto(t, fileOf(t, file), live))
		require.Equal(t, []float32{float32(i + 1), 2, 3}, tensor.Data[float32](flat))
	}
	for want, file := range map[string]model{
		`"embedding" and "head" share their memory, and differ`: {"embedding": floats(7, 8, 9), "head": floats(7, 8, 0)},
		`"head" and "tail" share their memory, and differ`:      {"head": floats(7, 8, 9), "tail": floats(7, 8)},
		`"embedding" is missing; "head" is missing`:             {"tail": floats(8, 9)},
	} {
		require.ErrorContains(t, loadInto(t, fileOf(t, file), live), want)
		require.Equal(t, []float32{3, 2, 3}, tensor.Data[float32](flat))
	}

	require.NoError(t, loadInto(t, fileOf(t, model{"middle": floats(5)}), model{"middle": flat.Slice(1, 2)}))
	require.Equal(t, []float32{3, 5, 3}, tensor.Data[float32](flat))
}

func TestLoadLatestPassesOverDamageButNotOverAMisfit(t *testing.T) {
	ctx, r := startRun(t, modelstore.FolderConfig{})
	first := trained(1)
	first.Metadata = map[string]string{"epoch": "4"}
	path := must(modelstore.Save(r.dir, first, 0))
	flipLastByte(t, must(modelstore.Save(r.dir, trained(2), 0)))

	loaded := r.LoadLatest(ctx, model{"w": r.w})
	require.EqualValues(t, 1, r.weight(t))
	require.Equal(t, 1, loaded.Iteration())
	require.Equal(t, path, loaded.Path())
	require.Equal(t, first.Metadata, loaded.Metadata())
	require.Len(t, loaded.Damaged(), 1)
	require.ErrorContains(t, loaded.Damaged()[0], nameOf(2))

	r.Save(ctx, sample(3))
	require.ErrorIs(t, r.e.Wait(ctx, r.LoadLatest(ctx, model{"w": r.w})), collective.ErrMismatch)

	r.LoadInto(ctx, fileOf(t, trained(7).Tensors), model{"w": r.w})
	require.EqualValues(t, 7, r.weight(t))
}

func TestFolderRewindComesAfterThePendingSaves(t *testing.T) {
	ctx, r := startRun(t, modelstore.FolderConfig{})
	r.train(ctx, 100, 5000)
	require.ErrorIs(t, r.e.Wait(ctx, r.Rewind(ctx, 100, model{"other": r.w})), collective.ErrMismatch)
	require.ErrorIs(t, r.e.Wait(ctx, r.Rewind(ctx, 99, model{"w": r.w})), modelstore.ErrNoCheckpoint)
	requireOnly(t, r.dir, 100, 5000)

	r.train(ctx, 6000)
	r.Rewind(ctx, 100, model{"w": r.w})
	linalg.Scale(ctx, r.e, r.w, 2)
	r.save(ctx, 200)
	require.NoError(t, r.e.WaitAll(ctx))
	requireLatest(t, r.dir, trained(200))
	requireSame(t, trained(6000), must(modelstore.Load(filepath.Join(r.dir, "abandoned-1-"+nameOf(6000)))))
}

// adamRun has the parameters of testdata/v1-adam, where a kvstore of the first release has taken adamGradients.
type adamRun struct {
	optimizer *optim.Optimizer
	state     model
}

var adamGradients = []float64{1, 0.5, -2}

func newAdamRun(optimizer *optim.Optimizer) adamRun {
	half := tensor.Wrap([]tensor.BFloat16{tensor.ToBFloat16(1)})
	params := []horovod.Parameter{{Name: "single", Value: floats(1), Grad: floats(0)}, {Name: "half", Value: half, Grad: floats(0)}}
	return adamRun{optimizer, must(horovod.State(optimizer, params))}
}

func (a adamRun) step(t *testing.T, gradients ...float64) {
	ctx, e := t.Context(), newEngine(t)
	for _, g := range gradients {
		for _, name := range []string{"single", "half"} {
			grad := tensor.Zeros(a.state[name].DType(), 1)
			linalg.Fill(ctx, e, grad, g)
			a.optimizer.Step(ctx, e, name, a.state[name], grad)
		}
	}
	require.NoError(t, e.Close(ctx))
}

func TestARunThatTheFirstReleaseSavedResumes(t *testing.T) {
	path := filepath.Join("testdata/v1-adam", nameOf(3))
	unbroken := newAdamRun(must(optim.NewAdam(optim.Config{LearningRate: 0.25})))
	unbroken.step(t, append(adamGradients, 3)...)

	for _, masterWeights := range []bool{false, true} {
		resumed := newAdamRun(must(optim.NewAdam(optim.Config{LearningRate: 0.25, MasterWeights: masterWeights})))
		for _, live := range resumed.state { // what the file lacks must become zeros
			copy(live.Buffer().Bytes(), tensortest.Noise(1, tensor.U8, 16).Buffer().Bytes())
		}
		require.NoError(t, loadInto(t, path, resumed.state))
		resumed.step(t, 3)
		for name, want := range unbroken.state {
			require.Equal(t, want.Buffer(), resumed.state[name].Buffer(), name)
		}
	}
}

func TestOnlyTheStateOfTheSameAlgorithmLoads(t *testing.T) {
	states := func(masterWeights bool) []model {
		cfg := optim.Config{LearningRate: 1, MasterWeights: masterWeights}
		plain, adam := must(optim.NewSGD(cfg)), must(optim.NewAdam(cfg))
		cfg.Momentum = 0.9
		halfOnly := []horovod.Parameter{{Name: "w", Value: tensor.New[tensor.BFloat16](1)}} // its remainder looks like a moment
		var states []model
		for _, o := range []*optim.Optimizer{plain, must(optim.NewSGD(cfg)), adam} {
			states = append(states, must(horovod.State(o, halfOnly)))
		}
		return states
	}
	all := append(states(false), states(true)...)
	for i, saved := range all {
		path := fileOf(t, saved)
		require.NoError(t, loadInto(t, path, model{"w": saved["w"]}), "a server takes the weights alone")
		for j, live := range all {
			if err := loadInto(t, path, live); i%3 == j%3 {
				require.NoError(t, err)
			} else {
				require.ErrorIs(t, err, collective.ErrMismatch, "%d into %d", i, j)
			}
		}
	}
}
