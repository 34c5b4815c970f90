package modelstore_test

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/tensor"
)

// These tests are of the files of other tools.

// Python's safetensors 0.8 wrote the file. Each tensor has the name that PyTorch gives its dtype, and its bytes count up.
func TestEveryDTypeLoadsAndSavesUnchanged(t *testing.T) {
	want := &modelstore.Checkpoint{Tensors: model{}, Metadata: map[string]string{"format": "pt"}}
	for dtype := tensor.F16; dtype.Size() > 0; dtype++ {
		counting := tensor.Zeros(dtype, 2, 3)
		for i := range counting.Buffer().Bytes() {
			counting.Buffer().Bytes()[i] = byte(i)
			if dtype == tensor.Bool {
				counting.Buffer().Bytes()[i] %= 2
			}
		}
		want.Tensors[dtype.String()] = counting
	}
	requireSame(t, want, must(modelstore.Load("testdata/python-dtypes.safetensors")))

	for name, counting := range want.Tensors {
		want.Tensors[name] = tensortest.Noise(1, counting.DType(), 2, 3)
	}
	path := must(modelstore.Save(t.TempDir(), want, 0))
	requireSame(t, want, must(modelstore.Load(path)))
	live := zerosLike(want.Tensors)
	require.NoError(t, loadInto(t, path, live))
	require.True(t, equalModels(want.Tensors, live))
}

func TestHeadersAsOtherToolsWriteThemLoad(t *testing.T) {
	require.True(t, equalModels(model{"a": floats(0)}, must(modelstore.Load("testdata/extra-key.safetensors")).Tensors))

	const a, b = `"a":{"dtype":"I8","shape":[],"data_offsets":[0,1]}`, `"b":{"dtype":"F32","shape":[1],"data_offsets":[1,5]}`
	want := &modelstore.Checkpoint{Tensors: model{"a": tensor.Wrap([]int8{-1}).Reshape(), "b": floats(1)}}
	for _, header := range []string{
		"{" + b + "," + a + "}",
		`{"a":{"dtype":"U8","shape":[5],"data_offsets":[0,5]},` + a + "," + b + "}",
		" {\n" + a + ",\r\n\t" + b + "\n}\n  ",
		"{" + a + `,"__metadata__":null,` + b + "}",
		`{"__metadata__":{},"\u0061":{"data_offsets":[0,1],"more":{"x":[1,null]},"shape":[],"dtype":"I8"},` + b + "}",
	} {
		for _, name := range []string{"model.safetensors", "misnamed.json"} {
			path := write(t, filepath.Join(t.TempDir(), name), framed(header, 255, 0, 0, 0x80, 0x3f))
			requireSame(t, want, must(modelstore.Load(path)))
		}
	}
}

func TestAnErrorSaysWhatAFileSeemsToBe(t *testing.T) {
	entry := func(dtype, shape, offsets string) string {
		return `"w":{"dtype":"` + dtype + `","shape":[` + shape + `],"data_offsets":[` + offsets + `]}`
	}
	oneByte := func(entries ...string) string { return string(framed("{"+strings.Join(entries, ",")+"}", 0)) }
	for content, want := range map[string]string{
		"": "empty",
		"version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 9\n": "Git LFS pointer",
		"\uFEFF\n<!DOCTYPE html><title>Sign in</title>":                       "HTML page",
		`<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>`:       "AccessDenied",
		`{"error":"Invalid username or password."}`:                           "JSON that begins",
		"Entry not found":                      `text that begins "Entry not found"`,
		"PK\x03\x04\x00\x00\x08\x08\x00\x00":   "PyTorch",
		"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j":     "pickle",
		"GGUF\x03\x00\x00\x00\x01":             "GGUF",
		"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00": "gzip",
		strings.Repeat("\x00", 4096):           "zeros",

		oneByte(entry("U8", "9", "0,9")):                           "truncated: it has 1 of its 9 bytes",
		oneByte(entry("U8", "0", "0,0")):                           "1 bytes follow its data",
		oneByte(entry("U8", "1", "1,2")):                           "is from 1 to 2",
		oneByte(entry("U8", "-1", "0,1")):                          "negative or too large",
		oneByte(entry("F64", "4294967296,4294967296", "0,0")):      "negative or too large",
		oneByte(entry("F6_E2M3", "1", "0,1")):                      `no dtype "F6_E2M3"`,
		oneByte(entry("F4", "2,1", "0,1")):                         "F4 in pairs",
		oneByte(`"w":{"dtype":"U8","data_offsets":[0,1]}`):         "needs a dtype, a shape",
		oneByte(`"__metadata__":{"n":1}`, entry("U8", "1", "0,1")): `malformed: "__metadata__": "n": `,
		oneByte(entry("U8", "2", "0,1")):                           "has 2 bytes, and is from 0 to 1",
	} {
		path := write(t, filepath.Join(t.TempDir(), "model.safetensors"), []byte(content))
		_, err := modelstore.Load(path)
		require.ErrorContains(t, err, want, "%q", content)
		require.ErrorContains(t, err, path)
	}
}

func TestHugeJunkIsRefusedInLittleMemory(t *testing.T) {
	lengthOf := func(n uint64) string { return string(binary.LittleEndian.AppendUint64(nil, n)) }
	for _, junk := range []struct{ name, start, want string }{
		{"model.safetensors", "", "zeros"},
		{"model.safetensors", lengthOf(4<<30) + "{", "does not begin with a header"},
		{"model.safetensors", lengthOf(1e8) + "{", "malformed"},
		{"model.safetensors", string(framed(`{}`)), "bytes follow its data"},
		{indexName, `{"weight_map":{"a":"`, "the limit is"},
	} {
		path := write(t, filepath.Join(t.TempDir(), junk.name), []byte(junk.start))
		require.NoError(t, os.Truncate(path, 8<<30)) // a hole, which takes no room
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := modelstore.Load(path)
		runtime.ReadMemStats(&after)
		require.ErrorContains(t, err, junk.want)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(128<<20), junk.want)
	}
}

const indexName, firstShard = "model.safetensors.index.json", "model-00001-of-00002.safetensors"

func indexed() *modelstore.Checkpoint {
	return &modelstore.Checkpoint{Tensors: model{"a": floats(1, 1), "b": floats(1, 1)}, Metadata: map[string]string{"format": "pt"}}
}

func symlink(t testing.TB, target, link string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(link), 0o700))
	if err := os.Symlink(target, link); err != nil {
		t.Skipf("this system makes no links: %v", err)
	}
}

func TestAnIndexLoadsWithItsShards(t *testing.T) {
	requireSame(t, indexed(), must(modelstore.Load("testdata/sharded/"+indexName)))

	cache := t.TempDir() // laid out as Hugging Face's
	for _, name := range namesIn("testdata/sharded") {
		write(t, filepath.Join(cache, "blobs", name+".blob"), must(os.ReadFile("testdata/sharded/"+name)))
		symlink(t, "../../blobs/"+name+".blob", filepath.Join(cache, "snapshots", "main", name))
	}
	requireSame(t, indexed(), must(modelstore.Load(filepath.Join(cache, "snapshots", "main", indexName))))
}

func TestAnIndexNeverReadsOutsideItsFolder(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "model")
	outside := write(t, filepath.Join(root, firstShard), must(os.ReadFile("testdata/sharded/"+firstShard)))
	symlink(t, outside, filepath.Join(dir, "link"))
	symlink(t, root, filepath.Join(dir, "up"))
	for _, name := range []string{outside, "../" + firstShard, "sub/../../" + firstShard, "link", "up/" + firstShard, ""} {
		index := must(json.Marshal(map[string]map[string]string{"weight_map": {"a": name}}))
		_, err := modelstore.Load(write(t, filepath.Join(dir, indexName), index))
		require.ErrorContains(t, err, "outside its folder", name)
	}
}

func TestABadIndexNamesTheCause(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/sharded")))
	write(t, filepath.Join(dir, "pointer"), []byte("version https://git-lfs.github.com/spec/v1\n"))
	for index, want := range map[string]string{
		`{"weight_map":{"b":"` + firstShard + `"}}`: `the tensor "b" in the file "` + firstShard + `", which lacks it`,
		`{"weight_map":{"a":"absent"}}`:             `it names the file "absent"`,
		`{"weight_map":{"a":"pointer"}}`:            "Git LFS pointer",
		`{"weight_map":{"a":"."}}`:                  "it is a folder",
		`{"hidden_size":768}`:                       "it has no weight_map",
		`<html>`:                                    "HTML page",
	} {
		_, err := modelstore.Load(write(t, filepath.Join(dir, indexName), []byte(index)))
		require.ErrorContains(t, err, want)
	}
}

func FuzzIndex(f *testing.F) {
	dir := f.TempDir()
	require.NoError(f, os.CopyFS(dir, os.DirFS("testdata/sharded")))
	path := filepath.Join(dir, indexName)
	f.Add(must(os.ReadFile(path)))
	f.Fuzz(func(t *testing.T, index []byte) {
		c, err := modelstore.Load(write(t, path, index))
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		for name, got := range c.Tensors {
			require.Equal(t, indexed().Tensors[name].Buffer(), got.Buffer())
		}
	})
}
