package statuspost

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/status/live"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func setVariables(t *testing.T, env map[string]string) {
	for _, name := range []string{"VARFLOW_SECRET", "VARFLOW_TLS", "VARFLOW_INTERFACE", "VARFLOW_ADDR", "VARFLOW_RENDEZVOUS"} {
		t.Setenv(name, env[name])
	}
}

func onlyPost(t require.TestingT, dir string) *Post {
	posts, unreadable, err := ReadPosts(dir)
	require.NoError(t, err)
	require.Empty(t, unreadable)
	require.Len(t, posts, 1)
	return &posts[0]
}

func serve(t *testing.T, secret, tls string) (*Server, *Post) {
	setVariables(t, map[string]string{"VARFLOW_SECRET": secret, "VARFLOW_TLS": tls, "VARFLOW_INTERFACE": loopback})
	dir := filepath.Join(t.TempDir(), "not yet made")
	s, err := Serve(dir, func() live.Process { return live.Process{PID: 42} })
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s, onlyPost(t, dir)
}

func TestOnlyThoseWithTheSecretGetAnAnswer(t *testing.T) {
	for _, tls := range []string{"off", "on"} {
		_, post := serve(t, "open sesame", tls)
		p, err := Ask(t.Context(), post, []string{"of an earlier job", "open sesame"})
		require.NoError(t, err)
		assert.Equal(t, 42, p.PID)
		for want, secrets := range map[string][]string{"needs the job's secret": nil, "refuses the secret": {"", "open barley"}} {
			_, err := Ask(t.Context(), post, secrets)
			assert.ErrorContains(t, err, want)
			assert.ErrorAs(t, err, new(*NotAdmittedError))
		}
	}
}

func TestWithNoSecretOnlyAReaderOfThePostGetsAnAnswer(t *testing.T) {
	s, post := serve(t, "", "")
	_, err := Ask(t.Context(), post, []string{"not needed"})
	require.NoError(t, err)
	if info, err := os.Stat(s.path); assert.NoError(t, err) && runtime.GOOS != "windows" {
		assert.Equal(t, os.FileMode(0o600), info.Mode())
	}
	post.ID = "of a dead process that had this port"
	_, err = Ask(t.Context(), post, nil)
	assert.ErrorIs(t, err, errStranger)
}

func TestTheSecretDoesNotCrossTheWire(t *testing.T) {
	c := credentials{postID: "the post's ID", secret: "open sesame"}
	process, asker := net.Pipe()
	var sent, received bytes.Buffer
	var admitting sync.WaitGroup
	admitting.Go(func() { assert.NoError(t, c.admit(process)) })
	assert.NoError(t, c.introduce(struct {
		io.Reader
		io.Writer
	}{io.TeeReader(asker, &received), io.MultiWriter(asker, &sent)}))
	admitting.Wait()
	assert.NotContains(t, sent.String()+received.String(), c.secret)

	// Neither side's words serve again, since the other has a new nonce.
	replay := func(words *bytes.Buffer) io.ReadWriter {
		return struct {
			io.Reader
			io.Writer
		}{words, io.Discard}
	}
	assert.ErrorIs(t, c.admit(replay(&sent)), errRefused)
	assert.ErrorIs(t, c.introduce(replay(&received)), errStranger)
}

func TestWhereAProcessListens(t *testing.T) {
	const secret, address = "VARFLOW_SECRET", "VARFLOW_ADDR"
	for _, c := range []struct {
		env  map[string]string
		host string
	}{
		{nil, loopback},
		{map[string]string{"VARFLOW_INTERFACE": "192.0.2.1"}, loopback},
		{map[string]string{secret: "s"}, ""},
		{map[string]string{secret: "s", "VARFLOW_INTERFACE": "192.0.2.1"}, "192.0.2.1"},
		{map[string]string{secret: "s", address: "127.0.0.1:4005"}, loopback},
		{map[string]string{secret: "s", address: "127.0.0.1:4005", "VARFLOW_RENDEZVOUS": "job"}, ""},
	} {
		setVariables(t, c.env)
		s, err := readSettings()
		require.NoError(t, err)
		assert.Equal(t, c.host, s.host, "%v", c.env)
	}
}

func TestWhereAProcessIsAsked(t *testing.T) {
	here, err := os.Hostname()
	require.NoError(t, err)
	for want, post := range map[string]Post{
		"127.0.0.1:1": {Host: here, Address: netip.MustParseAddrPort("[::]:1")},
		"far:2":       {Host: "far", Address: netip.MustParseAddrPort("0.0.0.0:2")},
		"192.0.2.1:3": {Host: "far", Address: netip.MustParseAddrPort("192.0.2.1:3")},
		"":            {Host: "far", Address: netip.MustParseAddrPort("127.0.0.1:4")},
	} {
		address, err := post.dialAddress()
		assert.Equal(t, want, address)
		assert.Equal(t, want == "", err != nil)
	}
}

func TestAskersThatSayNothingHoldUpNeitherOthersNorClose(t *testing.T) {
	s, post := serve(t, "", "")
	conn, err := net.Dial("tcp", post.Address.String())
	require.NoError(t, err)
	_, err = Ask(t.Context(), post, nil)
	require.NoError(t, err)
	s.Close()
	_, err = io.ReadAll(conn)
	assert.NoError(t, err)
	assert.NoError(t, conn.Close())
	assert.NoFileExists(t, s.path)
}

func TestAProcessThatDoesNotAnswerIsGivenUp(t *testing.T) {
	listener, err := net.Listen("tcp", loopback+":0")
	require.NoError(t, err)
	post := &Post{Address: listener.Addr().(*net.TCPAddr).AddrPort()}
	post.Host, _ = os.Hostname()
	ctx, cancel := context.WithTimeoutCause(t.Context(), 10*time.Millisecond, assert.AnError)
	defer cancel()
	_, err = Ask(ctx, post, nil)
	assert.ErrorIs(t, err, assert.AnError)
	assert.NoError(t, listener.Close())
}

func TestAPostFollowsItsProcessFromViewToView(t *testing.T) {
	setVariables(t, nil)
	dir := t.TempDir()
	var job atomic.Pointer[live.Status]
	job.Store(&live.Status{Kind: live.KindElastic, State: live.StateStarting, Rank: -1})
	s, err := Serve(dir, func() live.Process {
		return live.Process{Statuses: []live.Status{{Kind: live.KindEngine, Rank: -1}, *job.Load(), {Kind: live.KindGroup, Rank: 7, Size: 8}}}
	})
	require.NoError(t, err)
	defer s.Close()
	for _, want := range []Membership{{Ranks: []int{2}, Size: 3, View: 4}, {}} {
		job.Store(&live.Status{Kind: live.KindElastic, Rank: append(want.Ranks, -1)[0], Size: want.Size, View: want.View})
		s.NoteChange()
		require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Equal(t, want, onlyPost(t, dir).Membership) }, time.Minute, time.Millisecond)
	}
}

func TestThePostOfVersion1(t *testing.T) {
	want := Post{
		Version: 1, ID: "ID", Host: "node1", PID: 42, Started: time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC),
		Address: netip.MustParseAddrPort("[::]:4005"), Secret: true, TLS: true, Membership: Membership{Ranks: []int{2}, Size: 3, View: 4},
		fileName: "v1" + postSuffix,
	}
	assert.Equal(t, &want, onlyPost(t, "testdata"))
	dir := t.TempDir()
	require.NoError(t, want.write(filepath.Join(dir, "v1"+postSuffix)))
	assert.Equal(t, &want, onlyPost(t, dir))

	require.NoError(t, os.WriteFile(filepath.Join(dir, "v2"+postSuffix), []byte(`{"version": 2}`), 0o600))
	posts, unreadable, err := ReadPosts(dir)
	require.NoError(t, err)
	assert.Len(t, posts, 1)
	require.Len(t, unreadable, 1)
	assert.ErrorContains(t, unreadable[0], `post "v2.status.json": it has version 2`)
}

func FuzzPost(f *testing.F) {
	golden, err := os.ReadFile("testdata/v1" + postSuffix)
	require.NoError(f, err)
	f.Add(golden)
	f.Add([]byte(`{"version":1,"address":"127.0.0.1:1","ranks":[-1],"size":1}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		if post, err := parsePost(content); err == nil {
			assert.True(t, post.Address.IsValid())
			for _, rank := range post.Ranks {
				assert.True(t, 0 <= rank && rank < post.Size)
			}
		}
	})
}
