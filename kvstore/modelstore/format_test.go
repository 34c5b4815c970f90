package modelstore_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/zeebo/xxh3"

	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/internal/testsupport/testsize"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/tensor"
)

// golden is the content of the golden files of format 2.
func golden() *modelstore.Checkpoint {
	c := sample(12)
	c.Metadata = map[string]string{"epoch": "3", `a "key"`: "größe\n</script>"}
	return c
}

func TestTheStoredFormatsOpen(t *testing.T) {
	requireSame(t, sample(12), must(modelstore.Load("testdata/v1.safetensors")))
	requireSame(t, golden(), must(modelstore.Load("testdata/v2.safetensors")))
	requireLatest(t, "testdata/v2-sharded", golden())
}

func TestASaveWritesTheGoldenBytes(t *testing.T) {
	path := must(modelstore.Save(t.TempDir(), golden(), 0))
	require.Equal(t, must(os.ReadFile("testdata/v2.safetensors")), must(os.ReadFile(path)))
}

const sumKey = `"varflow.header_sha256":"`

// resum gives a file the checksum of its header, as the manual defines it.
func resum(file []byte) []byte {
	file = slices.Clone(file)
	header := file[8:][:binary.LittleEndian.Uint64(file)]
	at := bytes.Index(header, []byte(sumKey)) + len(sumKey)
	copy(header[at:], fmt.Sprintf("%x", sha256.Sum256(slices.Concat(header[:at], header[at+64:]))))
	return file
}

func TestTheChecksumsAreAsTheManualSays(t *testing.T) {
	w := tensortest.Noise(1, tensor.U8, 600<<10)
	file := must(os.ReadFile(must(modelstore.Save(t.TempDir(), &modelstore.Checkpoint{Tensors: model{"w": w}}, 0))))
	require.Equal(t, file, resum(file))

	var header struct {
		Metadata map[string]string `json:"__metadata__"`
	}
	require.NoError(t, json.Unmarshal(file[8:len(file)-w.Len()], &header))
	want := ""
	for block := range slices.Chunk(w.Buffer().Bytes(), 256<<10) {
		want += fmt.Sprintf("%016x", xxh3.Hash(block))
	}
	require.Equal(t, want, header.Metadata["varflow.blocks_xxh3"])
}

// damages returns the file with each bit flipped, cut at each byte, and lengthened. By default it flips only one bit of
// each byte, and takes the bits in turn.
func damages(whole []byte) (files [][]byte) {
	for i := range whole {
		files = append(files, whole[:i])
		for _, bit := range testsize.Choose([]int{i % 8}, []int{0, 1, 2, 3, 4, 5, 6, 7}) {
			flipped := slices.Clone(whole)
			flipped[i] ^= 1 << bit
			files = append(files, flipped)
		}
	}
	return append(files, append(slices.Clone(whole), 0), slices.Concat(whole, whole))
}

// overwrite is several times faster than os.WriteFile, which on ext4 waits for the disk when it truncates.
func overwrite(t *testing.T, path string, content []byte) {
	f := must(os.OpenFile(path, os.O_WRONLY, 0))
	must(f.Write(content))
	require.NoError(t, f.Truncate(int64(len(content))))
	require.NoError(t, f.Close())
}

func TestAnyDamageIsNamedAndTheOneBeforeUsed(t *testing.T) {
	check := func(t *testing.T, dir, path string) {
		save(t, dir, 11, 0)
		whole := must(os.ReadFile(path))
		for _, file := range damages(whole) {
			overwrite(t, path, file)
			c, damaged, err := modelstore.Latest(dir)
			require.NoError(t, err, "%q", file)
			require.Equal(t, 11, c.Iteration, "%q", file)
			require.Len(t, damaged, 1)
			require.ErrorContains(t, damaged[0], filepath.Base(path))
		}
		overwrite(t, path, whole)
		c, _, _ := modelstore.Latest(dir)
		require.Equal(t, 12, c.Iteration)
	}
	for _, name := range []string{"v1.safetensors", "v2.safetensors"} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			check(t, dir, write(t, filepath.Join(dir, nameOf(12)), must(os.ReadFile("testdata/"+name))))
		})
	}
	for name, pattern := range map[string]string{"an index": nameOf(12), "a shard": "*/rank-00001.safetensors"} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/v2-sharded")))
			check(t, dir, must(filepath.Glob(filepath.Join(dir, pattern)))[0])
		})
	}
}

func TestDamageIsFoundInEachBlock(t *testing.T) {
	const block = 256 << 10
	// The tensors end inside blocks, and together are longer than what one goroutine reads in a row.
	c := &modelstore.Checkpoint{Tensors: model{"a": tensortest.Noise(1, tensor.U8, block+5), "b": tensortest.Noise(2, tensor.U8, 33*block)}}
	path := must(modelstore.Save(t.TempDir(), c, 0))
	requireSame(t, c, must(modelstore.Load(path)))
	whole := must(os.ReadFile(path))
	data := len(whole) - 34*block - 5
	for _, at := range []int{0, block - 1, block, block + 5, 32*block - 1, 32 * block, 34*block + 4} {
		whole[data+at] ^= 1
		overwrite(t, path, whole)
		_, err := modelstore.Load(path)
		require.ErrorContains(t, err, fmt.Sprint("the block at byte ", data+at/block*block))
		whole[data+at] ^= 1
	}
}

func TestLatestNeverStartsFromNothingOrPassesOverANewerFormat(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	c, damaged, err := modelstore.Latest(dir)
	require.True(t, c == nil && damaged == nil && err == nil)

	path := save(t, dir, 12, 0)
	summedAsOurs := resum(bytes.Replace(must(os.ReadFile(path)), []byte(`version":"2"`), []byte(`version":"3"`), 1))
	flipLastByte(t, path)
	_, _, err = modelstore.Latest(dir)
	require.ErrorContains(t, err, path)

	save(t, dir, 1, 0)
	for _, newer := range [][]byte{newerFormat(), summedAsOurs} {
		write(t, path, newer)
		_, _, err = modelstore.Latest(dir)
		require.ErrorContains(t, err, "newer varflow: it has format 3")
	}
}

func TestAFileThatIsNotWhatItsNameSaysIsPassedOver(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, nameOf(100)), must(os.ReadFile(save(t, dir, 5, 0))))
	write(t, filepath.Join(dir, nameOf(101)), must(os.ReadFile("testdata/extra-key.safetensors")))
	require.NoError(t, os.Mkdir(filepath.Join(dir, nameOf(102)), 0o700))
	save(t, dir, 6, 0)

	c, damaged, err := modelstore.Latest(dir)
	require.NoError(t, err)
	requireSame(t, sample(6), c)
	require.Len(t, damaged, 3)
	require.ErrorContains(t, damaged[0], "it is a folder")
	require.ErrorContains(t, damaged[1], "it is plain weights")
	require.ErrorContains(t, damaged[2], "it holds iteration 5, unlike its name")
}

func TestNamesAndMetadataStayText(t *testing.T) {
	c := &modelstore.Checkpoint{Iteration: 1 << 40, Tensors: model{}, Metadata: map[string]string{}}
	for i, text := range []string{"", `"},"x":{`, "../../a\\b", "\x00\x1f\x7f\u2028😀", "__metadata__ ", "varflow", "dtype"} {
		c.Tensors[text], c.Metadata[text] = floats(float32(i)), text
	}
	dir := t.TempDir()
	must(modelstore.Save(dir, c, 0))
	requireLatest(t, dir, c)
}

func TestWhatCannotBeSavedIsRefusedAndLeavesNoFile(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, 0, 1)
	for want, c := range map[string]*modelstore.Checkpoint{
		"the checkpoint is nil":        nil,
		"cannot save iteration -1":     {Iteration: -1},
		`"w" is nil`:                   {Tensors: model{"w": nil}},
		`"__metadata__": safetensors`:  {Tensors: model{"__metadata__": floats(1)}},
		`"\xff": safetensors`:          {Tensors: model{"\xff": floats(1)}},
		"cannot hold a scalar":         {Tensors: model{"w": tensor.Zeros(tensor.F4E2M1x2)}},
		`"varflow." are reserved`:      {Metadata: map[string]string{"varflow.iteration": "9"}},
		`"seed" is not UTF-8`:          {Metadata: map[string]string{"seed": "\xff"}},
		"safetensors allows 100000000": {Metadata: map[string]string{"log": strings.Repeat("\x01", 17e6)}},
	} {
		path, err := modelstore.Save(dir, c, 1)
		require.ErrorContains(t, err, want)
		require.Empty(t, path)
		requireOnly(t, dir, 0)
		requireLatest(t, dir, sample(0))
	}
}

func FuzzLoad(f *testing.F) {
	for _, name := range []string{"v1", "v2", "python-dtypes", "extra-key"} {
		f.Add(must(os.ReadFile("testdata/" + name + ".safetensors")))
	}
	path := filepath.Join(f.TempDir(), "file")
	f.Fuzz(func(t *testing.T, file []byte) {
		c, err := modelstore.Load(write(t, path, file))
		if err != nil {
			require.ErrorContains(t, err, path)
		} else if c.Iteration != 0 {
			require.Equal(t, 12, c.Iteration)
			require.True(t, equalModels(sample(12).Tensors, c.Tensors))
		}
	})
}

// FuzzShardList gives each list a good checksum, or none would get as far as the parser.
func FuzzShardList(f *testing.F) {
	dir := f.TempDir()
	require.NoError(f, os.CopyFS(dir, os.DirFS("testdata/v2-sharded")))
	path := filepath.Join(dir, nameOf(12))
	index := must(os.ReadFile(path))
	header, data := string(index[8:][:binary.LittleEndian.Uint64(index)]), index[8+binary.LittleEndian.Uint64(index):]
	before, rest, _ := strings.Cut(header, `"varflow.shards":`)
	var list string
	decoder := json.NewDecoder(strings.NewReader(rest))
	require.NoError(f, decoder.Decode(&list))
	after := rest[decoder.InputOffset():]

	f.Add(list)
	f.Add(strings.Replace(list, `"shape":[2,3]`, `"shape":[2000000000000,3]`, 1))
	f.Add(strings.Replace(list, `"folder":"`, `"folder":"../`, 1))
	f.Fuzz(func(t *testing.T, fuzzed string) {
		write(t, path, resum(framed(before+`"varflow.shards":`+string(must(json.Marshal(fuzzed)))+after, data...)))
		c, err := modelstore.Load(path)
		if err != nil {
			require.NotEqual(t, list, fuzzed, err)
			require.ErrorContains(t, err, path)
			return
		}
		for name, got := range c.Tensors {
			require.LessOrEqual(t, len(got.Buffer().Bytes()), 64, "%q is larger than the files", name)
		}
	})
}
