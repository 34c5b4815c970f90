package modelstore_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/kvstore/modelstore/internal/directory"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestMain(m *testing.M) {
	if role := ranktest.Role(); role != "" {
		playRole(role)
	}
	goleak.VerifyTestMain(m)
}

type model = map[string]*tensor.Tensor

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// sample is in the golden files, and so must not change.
func sample(iteration int) *modelstore.Checkpoint {
	return &modelstore.Checkpoint{Iteration: iteration, Tensors: model{
		`layer/"w"`: tensor.Wrap([]float32{1, 2, 3, 4, 5, float32(iteration)}, 2, 3),
		"half":      tensor.Wrap([]tensor.BFloat16{tensor.ToBFloat16(-2)}),
		"steps":     tensor.Wrap([]int64{7}).Reshape(),
		"none":      tensor.New[uint8](0, 4),
	}}
}

func floats(values ...float32) *tensor.Tensor { return tensor.Wrap(values) }

func zerosLike(m model) model {
	zeros := model{}
	for name, t := range m {
		zeros[name] = tensor.Zeros(t.DType(), t.Shape()...)
	}
	return zeros
}

func equalModels(a, b model) bool {
	return maps.EqualFunc(a, b, func(a, b *tensor.Tensor) bool {
		return a.Like(b) && bytes.Equal(a.Buffer().Bytes(), b.Buffer().Bytes())
	})
}

func requireSame(t testing.TB, want, got *modelstore.Checkpoint) {
	t.Helper()
	require.NotNil(t, got)
	require.Equal(t, want.Iteration, got.Iteration)
	require.Equal(t, want.Metadata, got.Metadata)
	require.True(t, equalModels(want.Tensors, got.Tensors), "%v", got.Tensors)
}

// requireLatest also wants nothing to be passed over.
func requireLatest(t testing.TB, dir string, want *modelstore.Checkpoint) {
	t.Helper()
	got, damaged, err := modelstore.Latest(dir)
	require.NoError(t, errors.Join(append(damaged, err)...))
	requireSame(t, want, got)
}

func save(t testing.TB, dir string, iteration, keep int) string {
	t.Helper()
	path, err := modelstore.Save(dir, sample(iteration), keep)
	require.NoError(t, err)
	return path
}

func nameOf(iteration int) string { return fmt.Sprintf("checkpoint-%08d.safetensors", iteration) }

func namesIn(dir string) (names []string) {
	for _, f := range must(os.ReadDir(dir)) {
		names = append(names, f.Name())
	}
	return names
}

// requireOnly wants the folder to have these checkpoints, and nothing else.
func requireOnly(t testing.TB, dir string, iterations ...int) {
	t.Helper()
	var want []string
	for _, iteration := range iterations {
		want = append(want, nameOf(iteration))
	}
	require.Equal(t, want, namesIn(dir))
}

func write(t testing.TB, path string, content []byte) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

// framed returns a safetensors file.
func framed(header string, data ...byte) []byte {
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), data)
}

func newerFormat() []byte {
	return framed(`{"__metadata__":{"varflow.version":"3"},"w":{"dtype":"F128","shape":[],"data_offsets":[0,1]}}`, 0)
}

func flipLastByte(t testing.TB, path string) {
	content := must(os.ReadFile(path))
	content[len(content)-1] ^= 1
	write(t, path, content)
}

// onEachChange calls do after each change to any folder, until the test ends. Such a test cannot be parallel.
func onEachChange(t testing.TB, do func()) {
	directory.AfterChange = do
	t.Cleanup(func() { directory.AfterChange = func() {} })
}

func newEngine(t testing.TB) *engine.Engine {
	e := must(engine.New(engine.Config{Workers: 2}))
	t.Cleanup(func() { _ = e.Close(context.Background()) })
	return e
}

var errStep = errors.New("the step has failed")

func fail(ctx context.Context, e *engine.Engine, v vars.Ref) {
	e.Push(ctx, ops.Op{Invalid: errStep}, vars.Write(v))
}

// hold pushes an op that writes v, and ends when release is called.
func hold(ctx context.Context, e *engine.Engine, v vars.Ref) (release func()) {
	released := make(chan struct{})
	e.Push(ctx, ops.Op{Run: func(context.Context) error {
		<-released
		return nil
	}}, vars.Write(v))
	return func() { close(released) }
}
