package etcd_test

import (
	"context"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/elastic/rendezvous"
)

// peer is a connection, with all that Watch has told it.
type peer struct {
	rendezvous.Rendezvous
	t         *testing.T
	keys      map[string]string
	processes map[string]rendezvous.Presence
}

func open(t *testing.T, url, process string) *peer {
	t.Helper()
	r, err := rendezvous.Open(bounded(t), url, rendezvous.Config{ProcessID: process, PeerTimeout: time.Second})
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	p := &peer{r, t, map[string]string{}, map[string]rendezvous.Presence{}}
	p.watch(bounded(t))
	return p
}

// refusal returns the error of an Open that must fail by itself.
func refusal(t *testing.T, url string) error {
	t.Helper()
	ctx := bounded(t)
	_, err := rendezvous.Open(ctx, url, rendezvous.Config{ProcessID: "refused", PeerTimeout: time.Second})
	require.Error(t, err)
	require.NoError(t, ctx.Err(), err)
	require.NotContains(t, err.Error(), "hunter")
	return err
}

// outlast makes a call again after an outage, as package elastic does.
func (p *peer) outlast(ctx context.Context, call func() error) {
	p.t.Helper()
	for err := call(); err != nil; err = call() {
		require.NoError(p.t, ctx.Err(), "%v, with the processes %v", err, p.processes)
		require.NotErrorIs(p.t, err, rendezvous.ErrGone)
		time.Sleep(10 * time.Millisecond)
	}
}

// awaitFailure returns the next error of Watch, and drops what comes before.
func (p *peer) awaitFailure() (err error) {
	for ctx := bounded(p.t); err == nil; {
		_, err = p.Watch(ctx)
	}
	return err
}

func (p *peer) watch(ctx context.Context) {
	p.t.Helper()
	var changes rendezvous.Changes
	p.outlast(ctx, func() (err error) {
		changes, err = p.Watch(ctx)
		return err
	})
	for key, value := range changes.Keys {
		require.NotContains(p.t, p.keys, key, "a key is returned twice")
		p.keys[key] = string(value)
	}
	maps.Copy(p.processes, changes.Processes)
}

func (p *peer) awaitKey(key string) {
	p.t.Helper()
	for ctx := bounded(p.t); p.keys[key] == ""; {
		p.watch(ctx)
	}
}

func (p *peer) await(process string, presence rendezvous.Presence) {
	p.t.Helper()
	for ctx := bounded(p.t); p.processes[process] != presence; {
		p.watch(ctx)
	}
}

func (p *peer) create(key string) {
	p.t.Helper()
	ctx := bounded(p.t)
	p.outlast(ctx, func() error { return p.Create(ctx, key, []byte("of "+key)) })
}
