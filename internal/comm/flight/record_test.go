package flight

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func golden(t testing.TB) string {
	text, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	return string(text)
}

func TestTheGoldenRecordIsReadAndWrittenWhole(t *testing.T) {
	record, err := Read(strings.NewReader(golden(t)))
	require.NoError(t, err)
	require.Equal(t, Entry{
		Call: 41, Serial: 41, Name: "weights", Step: new(1), State: Failed, Pushed: 1772366405030, Offered: 1772366405040,
		Ended: 1772366405050, Fault: true, Cause: Failure, Error: "rank 1: bad batch",
	}, record.Logs[0].Entries[1])
	again, err := json.Marshal(record)
	require.NoError(t, err)
	require.JSONEq(t, golden(t), string(again))
}

func TestReadSaysWhatIsWrong(t *testing.T) {
	for _, c := range [][3]string{
		{`"version": 1`, `"version": 2, "rank": "one"`, "of version 2"},
		{`"rank": 1`, `"rank": "one"`, "a damaged flight record"},
		{`"size": 4`, `"size": 4000000000`, "4000000000"},
		{`[0, 3]`, `[0, 4]`, "rank 4 in a job of 4"},
		{`[3, 1]`, `[-1]`, "rank -1"},
		{`varflow flight record`, `trace`, "not a flight record"},
		{`"logs": [`, `"logs": [[`, "not a flight record"},
	} {
		_, err := Read(strings.NewReader(strings.Replace(golden(t), c[0], c[1], 1)))
		require.ErrorContains(t, err, c[2])
	}
}

func FuzzRead(f *testing.F) {
	f.Add(golden(f))
	f.Fuzz(func(t *testing.T, text string) {
		record, err := Read(strings.NewReader(text))
		if err != nil {
			return
		}
		if written, err := json.Marshal(record); err == nil { // Not every time that parses can be written.
			_, err = Read(bytes.NewReader(written))
			require.NoError(t, err)
		}
	})
}
