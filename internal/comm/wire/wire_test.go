package wire_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/tensor"
)

func TestOnlyKnownDTypesAreRead(t *testing.T) {
	check := func(read func(*wire.Reader) tensor.DType, number int, valid bool) {
		r := wire.NewReader(wire.AppendInt(nil, number))
		dtype := read(r)
		if valid {
			require.NoError(t, r.Close(), number)
			require.EqualValues(t, number, dtype)
		} else {
			require.ErrorIs(t, r.Close(), wire.ErrMalformed, number)
			require.Zero(t, dtype)
		}
	}
	for number := -1; number < 300; number++ {
		known := int(tensor.F16) <= number && number <= int(tensor.F4E2M1x2)
		check((*wire.Reader).DType, number, known)
		check((*wire.Reader).OptionalDType, number, known || number == 0)
	}
}
