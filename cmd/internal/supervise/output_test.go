package supervise

import (
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestLinesGetTheirRank(t *testing.T) {
	long := strings.Repeat("x", longestLine)
	for written, want := range map[string]string{
		"a\n\nb":           "[3] a\n[3] \n[3] b\n",
		"a\r\nb\r\n":       "[3] a\n[3] b\n",
		"\r1%\r2%\ndone\n": "[3] 1%\r[3] 2%\n[3] done\n",
		"1%\r2%\r":         "[3] 1%\r[3] 2%\r\n",
		long + "y\n":       "[3] " + long + "\n[3] y\n",
	} {
		var stdout strings.Builder
		out := newOutput(&stdout, io.Discard, longPatience)
		copyLines(out.stdout, strings.NewReader(written), 3)
		require.Nil(t, out.close(nil))
		require.Equal(t, want, stdout.String())
	}
}

func TestNoTwoSourcesShareALine(t *testing.T) {
	bar, other := &source{prefix: "[0] "}, &source{prefix: "[1] "}
	var w lineWriter
	var shown []byte
	for _, write := range []struct {
		from  *source
		token string
	}{{bar, "\r"}, {bar, "1%"}, {other, "a\n"}, {bar, "\r"}, {bar, "2"}, {bar, "%"}, {other, "b\n"}, {bar, "\n"}} {
		shown = w.append(shown, write.from.piece([]byte(write.token)))
	}
	require.Equal(t, "[0] 1%\n[1] a\n[0] 2%\n[1] b\n", string(shown))
}

func FuzzCopyLines(f *testing.F) {
	f.Add("a\r\n\r1%\r2%\n\x00\xffend")
	f.Fuzz(func(t *testing.T, written string) {
		var stdout strings.Builder
		out := newOutput(&stdout, io.Discard, longPatience)
		copyLines(out.stdout, iotest.OneByteReader(strings.NewReader(written)), 3)
		require.Nil(t, out.close(nil))

		var text strings.Builder
		for line := range strings.FieldsFuncSeq(stdout.String(), func(r rune) bool { return r == '\r' || r == '\n' }) {
			rest, prefixed := strings.CutPrefix(line, "[3] ")
			require.True(t, prefixed, line)
			text.WriteString(rest)
		}
		require.Equal(t, strings.NewReplacer("\r", "", "\n", "").Replace(written), text.String())
	})
}

// slowReader takes each write after a pause, or once it is released.
type slowReader struct {
	pause    time.Duration
	released chan struct{}
	bytes    int
}

func (r *slowReader) Write(b []byte) (int, error) {
	select {
	case <-time.After(r.pause):
		r.bytes += len(b)
	case <-r.released:
	}
	return len(b), nil
}

// flood writes lines of 1 KiB, counting their rank, and returns how many bytes that is.
func flood(out *output, lines int) int {
	copyLines(out.stdout, strings.NewReader(strings.Repeat(strings.Repeat("x", 1019)+"\n", lines)), 0)
	return lines << 10
}

func TestASlowReaderLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := &slowReader{pause: longPatience / 2}
		out := newOutput(reader, io.Discard, longPatience)
		written := flood(out, 5000)
		require.Nil(t, out.close(nil))
		require.Equal(t, written, reader.bytes)
	})
}

func TestAnUnreadOutputIsBoundedAndReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := &slowReader{pause: time.Hour, released: make(chan struct{})}
		defer close(reader.released)
		var stderr strings.Builder
		out := newOutput(reader, &stderr, longPatience)
		start := time.Now()
		flood(out, 10_000)
		require.Equal(t, 1, out.close(nil).Status)
		require.Equal(t, longPatience, time.Since(start))
		require.LessOrEqual(t, out.stdout.queue.Len(), queueBytes+longestLine)
		require.Equal(t, "varflow: some of the standard output is lost: it is not being read, or too slowly\n", stderr.String())
	})
}

func TestWithNoTimeOutAPagerLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := &slowReader{pause: time.Hour}
		out := newOutput(reader, io.Discard, endlessPatience)
		written := flood(out, 5000)
		require.Nil(t, out.close(nil))
		require.Equal(t, written, reader.bytes)
	})
}

func TestAfterOneStopSignalAReaderGetsTheLastLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := &slowReader{pause: 4 * time.Millisecond} // about 1 MB a second
		out := newOutput(reader, io.Discard, longPatience)
		out.hurry(longPatience)
		written := flood(out, 5000)
		require.Nil(t, out.close(nil))
		require.Equal(t, written, reader.bytes)
	})
}

func TestASuspensionDoesNotCountAgainstTheReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := &slowReader{pause: 2 * time.Hour, released: make(chan struct{})}
		out := newOutput(reader, io.Discard, longPatience)
		go func() {
			time.Sleep(longPatience / 2)
			out.suspend()
			time.Sleep(time.Hour)
			out.resume()
			time.Sleep(longPatience / 2)
			close(reader.released)
		}()
		flood(out, 5000)
		require.Nil(t, out.close(nil))
	})
}

func TestASignalEndsTheWaitForASlowReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := &slowReader{pause: shortPatience / 3, released: make(chan struct{})}
		defer close(reader.released)
		out := newOutput(reader, io.Discard, longPatience)
		flood(out, 1000)
		signals := make(chan os.Signal, 1)
		signals <- syscall.SIGTERM
		start := time.Now()
		require.NotNil(t, out.close(signals))
		require.LessOrEqual(t, time.Since(start), 2*shortPatience)
	})
}
