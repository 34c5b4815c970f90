package benchflags

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachBadFlagIsNamed(t *testing.T) {
	flags := Flags{Sizes: []string{"1,5M", "17G"}, DType: "float", Op: "mean", InPlace: true, Iterations: -1}
	_, err := flags.Plan("broadcast")
	for _, want := range []string{
		`"1,5M" is not a size`, `"17G"`, `--dtype is "float": want float16, `, `--op is "mean"`, "--in-place is only", "--iterations is -1",
	} {
		require.ErrorContains(t, err, want)
	}
}

func FuzzParseSize(f *testing.F) {
	f.Add("64KiB")
	f.Add("99999999999999G")
	f.Fuzz(func(t *testing.T, text string) {
		size, _ := parseSize(text)
		require.True(t, 0 <= size && int64(size) <= MaxBytes)
	})
}
