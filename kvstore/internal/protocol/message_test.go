package protocol

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/kvstore/internal/compress"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/summation"
	"github.com/varflow/varflow/tensor"
)

var matrix = layout.Layout{DType: tensor.BF16, Shape: []int{5, 7}}

// Each field is other than zero in some sample, so a field that does not travel is noticed.
var sampleAsks = []Ask{
	&Init{Key: "w", Serial: 1, Layout: matrix, Span: layout.Span{From: 3, To: 35}, Source: FromCheckpoint, Name: "saved"},
	&Init{Layout: layout.Layout{DType: tensor.Bool, Shape: []int{}}, Span: layout.Span{To: 1}},
	&Drop{Key: "\xff\x00", Serial: 2},
	&Push{Key: "w", Serial: 3, Clock: 4, Pulls: true},
	&Push{Encoding: summation.Encoding{Sparse: true, Rows: 5}},
	&Push{Encoding: summation.Encoding{Compression: compress.Scheme{Bits: 1, Threshold: -0.1}}},
	&Push{Encoding: summation.Encoding{Compression: compress.Scheme{Bits: 2, Threshold: 0.5}}},
	&StoreSum{Key: "w", Serial: 3},
	&Skip{Key: "w", Clock: 6},
	&Pull{Key: "w", Clock: 7, Sparse: true},
	&GetState{Key: "w"},
	&SetState{Key: "w", Serial: 8},
	&Command{Name: "flush"},
	&Profile{Action: Dump, File: "trace.json", MaxBytes: -1},
	&SetRate{Rate: -0.1},
	&GetRate{},
	&Save{Iteration: 9, Keep: -1},
	&OpenCheckpoint{},
	&CloseCheckpoint{},
}

func sampleMessages() []Message {
	messages := []Message{
		&Request{ID: math.MaxInt, Priority: math.MinInt, Ask: &GetRate{}, Body: Data{Size: MaxBytes}},
		&Fetch{ID: 1, From: 2, Size: MaxBytes},
		&BodyPiece{Piece{ID: 3, Size: PieceBytes}},
		&AnswerPiece{Piece{ID: 4, Size: 1}},
		&Reply{ID: 5, Answer: DataOf([]byte{})},
		&Reply{ID: 6, Answer: DataOf(make([]byte, InlineBytes+1))},
		&Failure{ID: 7, Cause: "failed"},
		&Ping{},
		&Pong{},
		&Introduction{From: 8, To: 9},
		&LastRound{Serial: 10, Cause: "aborted"},
		&Finished{Rank: 11},
		&Loss{Rank: 12, Cause: "died"},
		&Stall{Reason: "it waits"},
	}
	for _, ask := range sampleAsks {
		messages = append(messages, &Request{ID: 1, Priority: 2, Ask: ask, Body: DataOf([]byte("body"))})
	}
	return messages
}

func encode(messages ...Message) (frame []byte) {
	var c Coder
	for _, m := range messages {
		frame = c.Append(frame, m)
	}
	return frame
}

func parse(frame []byte) (messages []Message, err error) {
	err = new(Coder).Parse(frame, func(m Message) error {
		kept := newMessage[m.tag()]()
		reflect.ValueOf(kept).Elem().Set(reflect.ValueOf(m).Elem())
		messages = append(messages, kept)
		return nil
	})
	return messages, err
}

func TestThereIsASampleOfEveryKind(t *testing.T) {
	for want, create := range newMessage {
		assert.True(t, slices.ContainsFunc(sampleMessages(), func(m Message) bool { return m.tag() == tag(want) }), "%T", create())
	}
	for want, create := range newAsk {
		assert.True(t, slices.ContainsFunc(sampleAsks, func(a Ask) bool { return a.askTag() == askTag(want) }), "%T", create())
	}
}

func TestEveryMessageSurvivesAppendAndParse(t *testing.T) {
	want := append(sampleMessages(), &Reply{Answer: DataOf(make([]byte, InlineBytes))})
	got, err := parse(encode(want...))
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestAMessageThatIsCutShortIsNotHandled(t *testing.T) {
	for _, m := range sampleMessages() {
		frame := encode(m)
		for size := 1; size < len(frame); size++ {
			got, err := parse(frame[:size])
			require.ErrorIs(t, err, wire.ErrMalformed, "%d bytes of %#v", size, m)
			require.Empty(t, got)
		}
	}
}

func TestAFieldOutOfRangeIsMalformed(t *testing.T) {
	for name, m := range map[string]Message{
		"a negative ID":          &Failure{ID: -1},
		"too large a size":       &Fetch{Size: MaxBytes + 1},
		"an empty piece":         &BodyPiece{},
		"too long a piece":       &AnswerPiece{Piece{Size: PieceBytes + 1}},
		"data not of its size":   &Reply{Answer: Data{Size: 2, Inline: []byte{1}}},
		"no dtype":               &Request{Ask: &Init{}},
		"a shape that overflows": &Request{Ask: &Init{Layout: layout.Layout{DType: tensor.F32, Shape: []int{1 << 32, 1 << 32}}}},
		"a span beyond the key":  &Request{Ask: &Init{Layout: matrix, Span: layout.Span{To: 36}}},
		"a span that runs back":  &Request{Ask: &Init{Layout: matrix, Span: layout.Span{From: 2, To: 1}}},
		"an unknown source":      &Request{Ask: &Init{Layout: matrix, Source: FromCheckpoint + 1}},
		"a negative row count":   &Request{Ask: &Push{Encoding: summation.Encoding{Sparse: true, Rows: -1}}},
		"an unknown compression": &Request{Ask: &Push{Encoding: summation.Encoding{Compression: compress.Scheme{Bits: 3}}}},
		"an unknown action":      &Request{Ask: &Profile{Action: Dump + 1}},
	} {
		got, err := parse(encode(&Ping{}, m, &Pong{}))
		assert.ErrorIs(t, err, wire.ErrMalformed, name)
		assert.Equal(t, []Message{&Ping{}}, got, name)
	}
}

func TestParseStopsAtTheHandlersErrorAndTheCoderWritesAgain(t *testing.T) {
	var c Coder
	stop, handled := errors.New("stop"), 0
	err := c.Parse(encode(&Ping{}, &Pong{}), func(Message) error {
		handled++
		return stop
	})
	require.ErrorIs(t, err, stop)
	require.Equal(t, 1, handled)
	require.Equal(t, encode(&Finished{Rank: 3}), c.Append(nil, &Finished{Rank: 3}))
}
