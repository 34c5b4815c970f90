package setting

import (
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func checkParser[T any](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		got, err := parse(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range bad {
		_, err := parse(text)
		assert.ErrorContains(t, err, "want ", text)
	}
}

func TestBool(t *testing.T) {
	checkParser(t, Bool, map[string]bool{
		"1": true, "2": true, "T": true, "True": true, "yes": true, "\tON\r": true, "y": true,
		"0": false, "f": false, "FALSE": false, "No": false, "off": false,
	}, "", "-1", "maybe", `"1"`)
}

func TestDuration(t *testing.T) {
	const s = time.Second
	checkParser(t, Duration, map[string]time.Duration{
		"0": 0, "30": 30 * s, " 0.5 ": s / 2, "1e3": 1000 * s, "30s": 30 * s, "30 S": 30 * s, "30sec": 30 * s, "30 seconds": 30 * s,
		"500ms": s / 2, "7µs": 7 * time.Microsecond, "5 min": 300 * s, "1m 30s": 90 * s, "2 hours": 7200 * s,
	}, "", "-1", "-1s", "NaN", "inf", "1e30", "1 5s", "1,5", "1d", "00:05:00", "s", "5 msec x")
}

func TestBytes(t *testing.T) {
	checkParser(t, Bytes, map[string]int{
		"0": 0, "67108864": 64 << 20, "1e6": 1e6, "67108864.0": 64 << 20, "64B": 64, "64k": 64 << 10, "1.5G": 3 << 29,
		"64MB": 64 << 20, "\t64 mb\n": 64 << 20, "64M": 64 << 20, "64Mi": 64 << 20, "64MiB": 64 << 20,
	}, "", "-1", "-1MB", "NaN", "1e30", "9EB", "1,5MB", "MB", "64 megs", "64s", "64*1024")
}

func TestAddress(t *testing.T) {
	parse := func(text string) (string, error) { return parseAddress(text, "head") }
	checkParser(t, parse, map[string]string{
		"n1:4005": "n1:4005", " n1:4005\r\n": "n1:4005", "n1 4005": "n1:4005", "n1: 4005": "n1:4005", "n1 : 4005": "n1:4005",
		"tcp://n1:4005": "n1:4005", "TCP://n1:4005/": "n1:4005", "tcp://n1": "n1:29517", "n1:http": "n1:80",
		"4005": "head:4005", ":4005": ":4005", "n1": "n1:29517", "job-0.job.": "job-0.job.:29517", "10.0.0.1": "10.0.0.1:29517",
		"::1": "[::1]:29517", "[::1]": "[::1]:29517", "[::1]:4005": "[::1]:4005", "::1 4005": "[::1]:4005",
		"[fe80::1%eth0]:4005": "[fe80::1%eth0]:4005",
	}, "http://n1:4005", "env://", "tcp://", "n1:", "n1:0", "0", "70000", "n1:-1", "n1:40o5", "n1 n2", "n1,n2:4005", "n[1-4]",
		"n1:4005:4006", "n1:4005/x", `"n1:4005"`, "$HOST:4005", "10.0.0.1.4005", "10.0.0.256:4005")
}

func TestMeetingPoint(t *testing.T) {
	for _, c := range []struct{ configured, variable, fromLauncher, want string }{
		{"", "", "", ""},
		{"", " ", "head:1", "head:1"},
		{"", "4005", "head:1", "head:4005"},
		{"", "4005", "", "127.0.0.1:4005"},
		{"tcp://mine:2", "not://read", "head:1", "mine:2"},
	} {
		t.Setenv("VARFLOW_ADDR", c.variable)
		got, err := MeetingPoint(c.configured, c.fromLauncher)
		require.NoError(t, err)
		assert.Equal(t, c.want, got)
	}
	_, err := MeetingPoint("", "")
	assert.ErrorContains(t, err, `VARFLOW_ADDR is "not://read": want`)
	_, err = MeetingPoint("n1:0", "")
	assert.ErrorContains(t, err, `Config.Addr is "n1:0": want`)
}

func TestName(t *testing.T) {
	names := []string{"tcp", "RoCE", "ucx", "UCX", " odd "}
	for text, want := range map[string]string{
		"TCP": "tcp", " tcp ": "tcp", "roce": "RoCE", "RoCE": "RoCE", "ucx": "ucx", "UCX ": "UCX", "Ucx": "Ucx", " odd ": " odd ", " ": "",
	} {
		assert.Equal(t, want, Name(text, names), text)
	}
}

// FuzzParsers checks that a value is in range, that it reads the same when it is written out again, and that space around
// it changes nothing.
func FuzzParsers(f *testing.F) {
	for _, seed := range []string{"yes", "30", "1m 30s", "1.5 GiB", "9e18", "tcp://n1:4005/", "[fe80::1%lo] 1", "[]", "::"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		checkStable(t, text, Bool, strconv.FormatBool)
		require.GreaterOrEqual(t, checkStable(t, text, Duration, time.Duration.String), time.Duration(0))
		require.GreaterOrEqual(t, checkStable(t, text, Bytes, strconv.Itoa), 0)
		parse := func(text string) (string, error) { return parseAddress(text, "head") }
		if address := checkStable(t, text, parse, strings.Clone); address != "" {
			_, _, err := net.SplitHostPort(address)
			require.NoError(t, err)
		}
	})
}

func checkStable[T any](t *testing.T, text string, parse func(string) (T, error), format func(T) string) T {
	value, err := parse(text)
	padded, paddedErr := parse(" " + text + "\n")
	require.Equal(t, err, paddedErr)
	require.Equal(t, value, padded)
	if err == nil {
		again, err := parse(format(value))
		require.NoError(t, err)
		require.Equal(t, value, again)
	}
	return value
}

func TestFolder(t *testing.T) {
	for _, off := range []string{"", " ", "0", "off"} {
		dir, err := Folder(off)
		assert.NoError(t, err)
		assert.Empty(t, dir)
	}
	_, err := Folder("1")
	assert.ErrorContains(t, err, "want a folder")
	dir, err := Folder("./1")
	assert.NoError(t, err)
	assert.True(t, filepath.IsAbs(dir))
}
