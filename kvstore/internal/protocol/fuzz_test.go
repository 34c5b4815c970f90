package protocol

import (
	"math"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/tensor"
)

func FuzzParse(f *testing.F) {
	for _, m := range sampleMessages() {
		f.Add(encode(m))
	}
	f.Add(encode(sampleMessages()...))
	f.Add(encode(&Request{Ask: &SetRate{Rate: math.NaN()}}))
	f.Add(frameOf(len(newMessage)))
	f.Add(frameOf(int(tagRequest), 0, 0, len(newAsk)))
	f.Add(frameOf(int(tagRequest), 0, 0, int(tagInit), 0, 0, int(tensor.F32), 1<<20)) // It claims a million dimensions.
	f.Fuzz(func(t *testing.T, frame []byte) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		messages, err := parse(frame)
		runtime.ReadMemStats(&after)
		// The constant is for what the fuzzer's own goroutines allocate meanwhile.
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(128*len(frame)+256<<10))
		if err != nil {
			require.ErrorIs(t, err, wire.ErrMalformed)
		}

		// A number has several encodings, so the new frame need not be the old one.
		for _, m := range messages {
			again, err := parse(encode(m))
			require.NoError(t, err)
			require.Equal(t, encode(m), encode(again...))
			if !hasNaN(m) {
				require.Equal(t, []Message{m}, again)
			}
		}
	})
}

func frameOf(numbers ...int) (frame []byte) {
	for _, n := range numbers {
		frame = wire.AppendInt(frame, n)
	}
	return frame
}

// hasNaN tells whether a message has a field that is not equal even to itself.
func hasNaN(m Message) bool {
	if r, ok := m.(*Request); ok {
		switch ask := r.Ask.(type) {
		case *SetRate:
			return math.IsNaN(ask.Rate)
		case *Push:
			return math.IsNaN(float64(ask.Encoding.Compression.Threshold))
		}
	}
	return false
}
