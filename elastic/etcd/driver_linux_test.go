package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/sourcegraph/conc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/varflow/varflow/elastic/rendezvous"
	"github.com/varflow/varflow/testutil"
)

// The suite looks for leaked goroutines, so this test runs alone.
func TestConformance(t *testing.T) {
	s, jobs := startServer(t), 0
	newURL := func(*testing.T) string {
		jobs++
		return s.url(fmt.Sprint("/jobs/", jobs, "/job"))
	}
	testutil.TestRendezvous(t, testutil.RendezvousSuite{NewURL: newURL, PeerTimeout: time.Second})
}

// stored returns all that a server holds, with a mark on what a lease holds.
func stored(t *testing.T, admin *clientv3.Client) map[string]string {
	all := map[string]string{}
	for _, pair := range must(admin.Get(bounded(t), "", clientv3.WithPrefix())).Kvs {
		all[string(pair.Key)] = string(pair.Value)
		if pair.Lease != 0 {
			all[string(pair.Key)] += "(leased)"
		}
	}
	return all
}

// Jobs that are running have their keys in this form, so it changes only with the version.
func TestTheStoredFormat(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	admin := s.admin()
	a := must(rendezvous.Open(bounded(t), s.url("/jobs/42/"), rendezvous.Config{ProcessID: "a", PeerTimeout: patience}))
	require.NoError(t, a.Create(bounded(t), "view.1", []byte("value")))
	require.NoError(t, open(t, s.url("/jobs/42"), "b").Close())
	assert.Equal(t, map[string]string{
		"/jobs/42/.varflow/format":      "1",
		"/jobs/42/.varflow/keys/view.1": "value",
		"/jobs/42/.varflow/opened/a":    "",
		"/jobs/42/.varflow/alive/a":     "(leased)",
		"/jobs/42/.varflow/opened/b":    "",
		"/jobs/42/.varflow/closed/b":    "",
	}, stored(t, admin))
	require.NoError(t, a.Close())

	must(admin.Put(bounded(t), "/later/.varflow/format", "2"))
	assert.ErrorContains(t, refusal(t, s.url("/later")), `stored in format "2", and this program knows only format 1`)
	assert.NotContains(t, stored(t, admin), "/later/.varflow/opened/refused")
}

func TestJobsWhosePathsBeginAlikeAreApart(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	paths := []string{"/job", "/job2", "/job/x", "/job/keys", "/job/.varflow2"}
	for i, path := range paths {
		open(t, s.url(path), fmt.Sprint("first", i)).create(fmt.Sprint("key", i))
	}
	for i, path := range paths {
		p := open(t, s.url(path), "second")
		assert.Equal(t, []string{fmt.Sprint("key", i)}, slices.Collect(maps.Keys(p.keys)), path)
		assert.Equal(t, []string{fmt.Sprint("first", i), "second"}, slices.Sorted(maps.Keys(p.processes)), path)
	}
}

func TestOpenWaitsForTheServerAndSaysWhy(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	url := "etcd://me:hunter2@" + s.address + "/job"
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := rendezvous.Open(ctx, url, rendezvous.Config{ProcessID: "early", PeerTimeout: time.Second})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Regexp(t, "^etcd://"+s.address+"/job: cannot reach the server: .*connection refused", err)

	// A proxy that hangs up because its server is down is no reason to give up. A server with no users takes any password.
	proxy := newRelay(t, freeAddress(t), s.address)
	s.start()
	open(t, "etcd://me:hunter2@"+proxy.address+"/job", "a").create("key")
}

func TestEndpointsOfSeveralKinds(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	s.admin()
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	notEtcd, down := web.Listener.Addr().String(), freeAddress(t)

	open(t, "etcd://"+down+","+notEtcd+","+s.address+"/job", "a").create("key")
	assert.ErrorContains(t, refusal(t, "etcd://"+down+","+notEtcd+"/job"), notEtcd+": it is not etcd's port for clients")
	assert.ErrorContains(t, refusal(t, "etcds://me:hunter2@"+s.address+"/job"), "it uses no TLS: write etcd://")

	t.Run("IPv6", func(t *testing.T) {
		trial, err := net.Listen("tcp", "[::1]:0")
		if err != nil {
			t.Skipf("this host has no IPv6: %v", err)
		}
		require.NoError(t, trial.Close())
		assert.Contains(t, open(t, "etcd://"+newRelay(t, "[::1]:0", s.address).address+"/job", "b").keys, "key")
	})
}

func TestAConnectionOutlastsARestartOfTheServer(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	a, b, quitter := open(t, s.url("/job"), "a"), open(t, s.url("/job"), "b"), open(t, s.url("/job"), "quitter")
	a.create("before")
	b.awaitKey("before")

	s.kill()
	var calls conc.WaitGroup
	calls.Go(func() {
		assert.ErrorContains(t, a.Create(bounded(t), "during", []byte("value")), "cannot reach the server")
	})
	calls.Go(func() { assert.ErrorContains(t, a.awaitFailure(), "cannot reach the server") })
	calls.Go(func() { assert.ErrorContains(t, quitter.Close(), "cannot reach the server") })
	calls.Wait()

	s.start()
	a.create("after")
	b.awaitKey("after")
	b.await("quitter", rendezvous.Silent)
	b.await("a", rendezvous.Present)
	waits := func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := a.Watch(ctx)
		return errors.Is(err, context.DeadlineExceeded)
	}
	assert.Eventually(t, waits, patience, 10*time.Millisecond, "Watch goes on failing")
}

func TestAProcessThatWasCutOffCatchesUpAfterACompaction(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	admin, link := s.admin(), newRelay(t, freeAddress(t), s.address)
	a, leaver, dead := open(t, s.url("/job"), "a"), open(t, s.url("/job"), "leaver"), newRelay(t, freeAddress(t), s.address)
	open(t, "etcd://"+dead.address+"/job", "dead")
	a.create("before")
	far := open(t, "etcd://"+link.address+"/job", "far")
	a.await("far", rendezvous.Present)

	link.cut()
	dead.cut()
	a.create("missed")
	require.NoError(t, leaver.Close())
	a.await("far", rendezvous.Silent)
	a.await("dead", rendezvous.Silent)
	must(admin.Compact(bounded(t), must(admin.Put(bounded(t), "other", "")).Header.Revision, clientv3.WithCompactPhysical()))

	link.mend()
	a.await("far", rendezvous.Present)
	far.awaitKey("missed")
	assert.Equal(t, rendezvous.Gone, far.processes["leaver"])
	assert.Equal(t, rendezvous.Silent, far.processes["dead"])
	a.create("after")
	far.awaitKey("after")
}

func TestAProcessWhoseKeyHasLeftItsLeaseIsPresentAgain(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	admin, ctx := s.admin(), bounded(t)
	open(t, s.url("/job"), "a")
	const key = "/job/.varflow/alive/a"
	deleted := must(admin.Delete(ctx, key))
	response := <-admin.Watch(ctx, key, clientv3.WithRev(deleted.Header.Revision+1))
	require.NotEmpty(t, response.Events)
	assert.NotZero(t, response.Events[0].Kv.Lease)
}

func TestAClusterThatLosesItsLeaderAndThenItsQuorum(t *testing.T) {
	t.Parallel()
	members := startCluster(t)
	a := open(t, urlOf(members, "/job"), "a")
	for i, s := range members {
		if status := must(s.admin().Status(bounded(t), s.address)); status.Leader == status.Header.MemberId {
			members[0], members[i] = s, members[0]
		}
	}
	b := open(t, members[2].url("/job"), "b")

	// A member that hangs is worse than one that dies, since its connections stay open.
	require.NoError(t, members[0].cmd.Process.Signal(syscall.SIGSTOP))
	for i := range members {
		a.create(fmt.Sprint("key", i))
		b.awaitKey(fmt.Sprint("key", i))
	}

	// The last member ends its watches when it has had no leader for some time.
	last, ctx := members[2].admin(), clientv3.WithRequireLeader(bounded(t))
	leaderless := last.Watch(ctx, "anything")
	members[0].kill()
	members[1].kill()
	response := <-leaderless
	require.ErrorContains(t, response.Err(), "no leader")
	require.ErrorContains(t, b.Create(bounded(t), "during", []byte("value")), "no leader")

	members[0].start()
	a.create("after")
	b.awaitKey("after")
	a.awaitKey("after")
	a.await("b", rendezvous.Present)
}

func TestAProcessWhoseJobIsErasedIsGone(t *testing.T) {
	t.Parallel()
	for name, erase := range map[string]func(*server){
		"deleted": func(s *server) { must(s.admin().Delete(bounded(s.t), "/job/", clientv3.WithPrefix())) },
		"lost": func(s *server) {
			s.kill()
			require.NoError(s.t, os.RemoveAll(filepath.Join(s.dir, "data")))
			s.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startServer(t)
			a := open(t, s.url("/job"), "a")
			erase(s)
			assert.Eventually(t, func() bool { return errors.Is(a.awaitFailure(), rendezvous.ErrGone) }, patience, 10*time.Millisecond)
			assert.ErrorIs(t, a.Create(bounded(t), "key", []byte("value")), rendezvous.ErrGone)
			assert.ErrorContains(t, a.Close(), "the job's keys have been deleted")
			assert.Empty(t, stored(t, s.admin()))
		})
	}
}
