package saved_test

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/kvstore/internal/saved"
)

// These are in users' checkpoints, so they are spelled out.
var namesInFiles = map[string]string{
	"":                               "",
	"layer/w%20":                     "layer/w%20",
	"__kvstore__/other":              "__kvstore__/other",
	"__kvstore__/statement/w":        "__kvstore__/statement/w",
	"__metadata__":                   "__kvstore__/key/__metadata__",
	"w\xff":                          "__kvstore__/key/w%FF",
	"__kvstore__/rate":               "__kvstore__/key/__kvstore__%2Frate",
	"__kvstore__/loss_scale":         "__kvstore__/key/__kvstore__%2Floss_scale",
	"__kvstore__/state0/w":           "__kvstore__/key/__kvstore__%2Fstate0%2Fw",
	"__kvstore__/master_remainder/w": "__kvstore__/key/__kvstore__%2Fmaster_remainder%2Fw",
	"__kvstore__/residual/w":         "__kvstore__/key/__kvstore__%2Fresidual%2Fw",
	"__kvstore__/key/w%FF":           "__kvstore__/key/__kvstore__%2Fkey%2Fw%25FF",
}

func TestNamesStayAsTheyAre(t *testing.T) {
	for key, name := range namesInFiles {
		assert.Equal(t, name, saved.NameInFile(key))
	}
	assert.Equal(t, "__metadata__", saved.Name("__metadata__"))
	assert.Equal(t, "__kvstore__/residual/w", saved.ResidualName("w"))
}

// Key gives each key back from its name, so no two keys have one name. It refuses all the names of bookkeeping, so no key
// has one of those.
func FuzzNames(f *testing.F) {
	for key := range namesInFiles {
		f.Add(key, uint8(10))
	}
	f.Fuzz(func(t *testing.T, key string, i uint8) {
		inFile := saved.NameInFile(key)
		require.True(t, utf8.ValidString(inFile))
		require.NotEqual(t, "__metadata__", inFile)

		for _, name := range []string{saved.Name(key), inFile} {
			got, ok := saved.Key(name)
			require.True(t, ok, name)
			require.Equal(t, key, got)
			for _, bookkeeping := range []string{
				saved.ResidualName(name), saved.PerWeight.Name(name, int(i)), saved.Remainder.Name(name, int(i)),
				stepper.RateName, stepper.LossScaleName,
			} {
				_, ok := saved.Key(bookkeeping)
				require.False(t, ok, bookkeeping)
			}
		}
	})
}
