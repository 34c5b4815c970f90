package etcd_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// patience ends a wait that would otherwise hang a test.
const patience = time.Minute

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

// needEtcd skips a test if etcd is not installed, or fails it if VARFLOW_TEST_ETCD is set.
func needEtcd(t *testing.T) {
	if _, err := exec.LookPath("etcd"); err != nil {
		require.Empty(t, os.Getenv("VARFLOW_TEST_ETCD"), err)
		t.Skipf("this test needs etcd, which Debian has as etcd-server: %v", err)
	}
}

var addressesGiven atomic.Int32

// freeAddress returns a port on an address of loopback that is no connection's source, so it stays free while its server
// is down.
func freeAddress(t *testing.T) string {
	_, port, err := net.SplitHostPort(ranktest.FreeAddress(t))
	require.NoError(t, err)
	return fmt.Sprintf("127.77.%d.%d:%s", os.Getpid()%256, 1+addressesGiven.Add(1)%250, port)
}

// server is a real etcd, which ends with its test.
type server struct {
	t                    *testing.T
	address, peerAddress string
	dir                  string
	scheme               string
	flags                []string
	cmd                  *exec.Cmd
}

// newServer does not start it. Its elections are short, so that it starts quickly and grants leases of one second.
func newServer(t *testing.T, flags ...string) *server {
	needEtcd(t)
	s := &server{t: t, address: freeAddress(t), peerAddress: freeAddress(t), dir: t.TempDir(), scheme: "http"}
	s.flags = append([]string{
		"--name=" + s.peerAddress, "--initial-cluster=" + s.member(), "--heartbeat-interval=20", "--election-timeout=200",
	}, flags...)
	t.Cleanup(func() {
		s.kill()
		if log, _ := os.ReadFile(filepath.Join(s.dir, "log")); t.Failed() {
			t.Logf("the end of the log of etcd at %s:\n%s", s.address, log[max(0, len(log)-2000):])
		}
	})
	return s
}

func startServer(t *testing.T, flags ...string) *server {
	s := newServer(t, flags...)
	s.start()
	return s
}

// startCluster starts three members.
func startCluster(t *testing.T) []*server {
	members := []*server{newServer(t), newServer(t), newServer(t)}
	for _, s := range members {
		s.flags = append(s.flags, "--initial-cluster="+members[0].member()+","+members[1].member()+","+members[2].member())
		s.start()
	}
	return members
}

func (s *server) member() string { return s.peerAddress + "=http://" + s.peerAddress }

func (s *server) url(path string) string { return "etcd://" + s.address + path }

// start does not wait for the server, since its clients do.
func (s *server) start() {
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(s.t, err)
	clients, peers := s.scheme+"://"+s.address, "http://"+s.peerAddress
	s.cmd = exec.Command("etcd", append([]string{
		"--data-dir=" + filepath.Join(s.dir, "data"), "--listen-client-urls=" + clients, "--advertise-client-urls=" + clients,
		"--listen-peer-urls=" + peers, "--initial-advertise-peer-urls=" + peers,
	}, s.flags...)...)
	s.cmd.Env = []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH} // which version 3.4 wants on arm64
	s.cmd.Stdout, s.cmd.Stderr = log, log
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(s.t, s.cmd.Start())
	require.NoError(s.t, log.Close())
}

func (s *server) kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

// admin returns a plain client, once the server answers it.
func (s *server) admin() *clientv3.Client {
	quickly := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 20 * time.Millisecond}, MinConnectTimeout: patience}
	quickly.Backoff.Multiplier, quickly.Backoff.MaxDelay = 1, quickly.Backoff.BaseDelay
	client, err := clientv3.New(clientv3.Config{
		Endpoints: []string{s.address}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithConnectParams(quickly)},
	})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = client.Close() })
	must(client.Get(bounded(s.t), "anything"))
	return client
}

// demandPasswords makes the user trainer, with the password hunter2, who may use the keys below /jobs/.
func (s *server) demandPasswords() {
	admin, ctx := s.admin(), bounded(s.t)
	for _, name := range []string{"root", "trainer"} {
		must(admin.UserAdd(ctx, name, "hunter2"))
		must(admin.RoleAdd(ctx, name))
		must(admin.UserGrantRole(ctx, name, name))
	}
	readWrite := clientv3.PermissionType(clientv3.PermReadWrite)
	must(admin.RoleGrantPermission(ctx, "trainer", "/jobs/", clientv3.GetPrefixRangeEnd("/jobs/"), readWrite))
	must(admin.AuthEnable(ctx))
}

func urlOf(members []*server, path string) string {
	var addresses []string
	for _, s := range members {
		addresses = append(addresses, s.address)
	}
	return "etcd://" + strings.Join(addresses, ",") + path
}

// must is for the steps that only set a test up.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
