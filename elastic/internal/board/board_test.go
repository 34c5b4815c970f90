package board

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/elastic/rendezvous"
	"github.com/varflow/varflow/testutil"
)

var update = flag.Bool("update", false, "write the golden file of a new version")

const secret = "the secret"

var (
	goldenJob = Job{Version: version, Salt: "SALT", State: "2 tensors", Host: "a host", TLS: true, HasCheckpoints: true}
	goldenHub = Hub{View: 2, Hosts: []string{"192.0.2.1", "2001:db8::1"}, Port: 4000}

	process  = protocol.Process{ID: "ABC", Host: "a host", Order: 1}
	settings = protocol.Settings{MinRanks: 2, MaxRanks: 4, Backend: "tcp", PeerTimeout: time.Second}
	decision = protocol.Decision{Step: 7, Outcome: protocol.Skipped, SkipCause: []byte("why")}

	goldenRecords = []protocol.Record{
		protocol.JoinRequest{Process: process, After: 1, Settings: settings, Expected: 3},
		protocol.Report{
			View: 1, Rank: 2, Replica: protocol.Replica{Decision: decision, Holds: true, Vote: protocol.Last}, Reason: protocol.Fatal,
			Cause: []byte("cause"), Accused: []int{0}, HungUp: true, Ready: true, Trained: true, Waiting: true, Leaving: true,
		},
		protocol.View{
			Number: 2, Members: []protocol.Process{process}, Settings: settings, Decision: decision, Ending: protocol.FatalReport,
			Restart: true, NoStepYet: true, Causes: []protocol.Cause{{Rank: 1, Error: []byte("cause"), Gone: true}},
			Admitted: []string{"ABC"}, Unreachable: []string{"DEF"}, Breaks: 1, BrokenStep: 7, FailedSetups: 2,
		},
	}
)

func connect(t *testing.T, url, id string) rendezvous.Rendezvous {
	r, err := rendezvous.Open(t.Context(), url, rendezvous.Config{ProcessID: id, PeerTimeout: time.Minute})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.Close()) })
	return r
}

// goldenRendezvous holds the golden file, which has a key and its value on each line.
func goldenRendezvous(t *testing.T) rendezvous.Rendezvous {
	path := fmt.Sprintf("testdata/v%d.txt", version)
	b := &Board{signer: signer(signer(secret).sign("records", goldenJob.Salt))}
	entries := []Entry{encode(signer(secret), jobKey, goldenJob), b.EncodeHub(goldenHub)}
	for _, record := range goldenRecords {
		entries = append(entries, b.Encode(record))
	}
	var written strings.Builder
	for _, e := range entries {
		fmt.Fprintf(&written, "%s %s\n", e.Key, e.Value)
	}
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(written.String()), 0o600))
	}
	golden, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, string(golden), written.String())

	url := testutil.NewRendezvous(t, testutil.RendezvousFaults{}).URL()
	writer := connect(t, url, "writer")
	for line := range strings.Lines(string(golden)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		require.NoError(t, writer.Create(t.Context(), key, []byte(value)))
	}
	return connect(t, url, "reader")
}

func TestTheGoldenRecordsAreRead(t *testing.T) {
	b, err := Open(t.Context(), goldenRendezvous(t), secret, goldenJob)
	require.NoError(t, err)
	assert.Equal(t, goldenJob, b.Job)
	news, err := b.Read(t.Context())
	require.NoError(t, err)
	assert.ElementsMatch(t, goldenRecords, news.Records)
	assert.Equal(t, []Hub{goldenHub}, news.Hubs)
	assert.Empty(t, news.Ignored)
}

func TestRecordsWithoutTheSecretAreIgnored(t *testing.T) {
	own, other := signer("the job's"), signer("a stranger's")
	moved := encode(own, "view.1", protocol.View{Number: 1})
	var news News
	for _, e := range []Entry{encode(other, "view.3", protocol.View{Number: 3}), {"view.2", moved.Value}, {"hub.1", []byte("{}")}, {"x", moved.Value}} {
		news.add(own, e.Key, e.Value)
	}
	assert.Len(t, news.Ignored, 4)
	assert.Empty(t, news.Records)
	assert.Empty(t, news.Hubs)
}

func TestEachViewOfEachJobHasItsOwnSecret(t *testing.T) {
	seen := map[string]bool{secret: true}
	for range 2 {
		r := connect(t, testutil.NewRendezvous(t, testutil.RendezvousFaults{FailureRate: 0.5}).URL(), "first")
		b, err := Open(t.Context(), r, secret, Job{})
		require.NoError(t, err)
		for view := range 2 {
			name, viewSecret := b.Credentials(view)
			assert.False(t, seen[name] || seen[viewSecret])
			seen[name], seen[viewSecret] = true, true
		}
	}
}

func TestAJobThatCannotBeJoinedSaysWhy(t *testing.T) {
	for want, value := range map[string][]byte{
		"version 2":         encode(signer("any"), jobKey, Job{Version: 2}).Value,
		"damaged":           []byte("rubbish"),
		"on another host":   encode(signer(""), jobKey, Job{Version: version, Host: "elsewhere"}).Value,
		"has another secre": encode(signer("any"), jobKey, Job{Version: version}).Value,
	} {
		_, err := readJob(value, "", Job{})
		assert.ErrorContains(t, err, want)
	}
}

func TestAnOutageIsKnownWhileItLasts(t *testing.T) {
	memory := testutil.NewRendezvous(t, testutil.RendezvousFaults{})
	b, err := Open(t.Context(), connect(t, memory.URL(), "first"), "", Job{})
	require.NoError(t, err)
	memory.SetDown(true)
	written := make(chan error)
	go func() { written <- b.Write(context.Background(), b.EncodeHub(goldenHub)) }()
	require.Eventually(t, func() bool { return b.Outage() != nil }, time.Minute, time.Millisecond)
	memory.SetDown(false)
	assert.NoError(t, <-written)
	assert.NoError(t, b.Outage())
}

func FuzzRecord(f *testing.F) {
	b := &Board{signer: signer(secret)}
	for _, record := range goldenRecords {
		e := b.Encode(record)
		f.Add(e.Key, e.Value)
	}
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		var news News
		news.add(signer("another"), key, value)
		assert.Empty(t, news.Records)
		assert.Empty(t, news.Hubs)
		_, err := readJob(value, "another", Job{})
		assert.Error(t, err)
	})
}
