package statuspost

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/varflow/varflow/internal/launch/jobsecret"
	"github.com/varflow/varflow/status/live"
)

const (
	// maxConnections and connectionTime keep strangers from using up the descriptors that the job needs.
	maxConnections = 16
	connectionTime = 10 * time.Second
	acceptPause    = 100 * time.Millisecond

	// lookPeriod is how often a process reads its own status, and so how much later than its start a wait may be noticed.
	lookPeriod = time.Second
	// restPerLook keeps that to a hundredth of the time when many ops are pending.
	restPerLook = 100
	// longestRest is for a look that was long only because the process was stopped during it.
	longestRest = 30 * time.Second
)

// Server answers for one process.
type Server struct {
	read        func() live.Process
	credentials credentials
	listener    net.Listener
	path        string
	post        Post // belongs to keepLooking

	changed    chan struct{}
	stop       context.CancelFunc
	goroutines sync.WaitGroup
}

// Serve leaves a post in dir, and answers with what read returns until Close.
func Serve(dir string, read func() live.Process) (*Server, error) {
	cfg, err := readSettings()
	if err != nil {
		return nil, err
	}
	listener, err := listen(cfg)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // Without it, the process can still be asked from its own host.
	s := &Server{
		read: read, credentials: credentials{postID: rand.Text(), secret: cfg.secret}, listener: listener, changed: make(chan struct{}, 1),
		// Processes on different hosts, or in containers, may have one PID.
		path: filepath.Join(dir, fmt.Sprintf("%d-%.8s%s", os.Getpid(), rand.Text(), postSuffix)),
	}
	s.post = Post{
		Version: postVersion, ID: s.credentials.postID, Host: host, PID: os.Getpid(), Started: time.Now(),
		Address: listener.Addr().(*net.TCPAddr).AddrPort(), Secret: cfg.secret != "", TLS: cfg.tls,
	}
	if err := s.post.write(s.path); err != nil {
		_ = listener.Close() // Nobody knows of it.
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.goroutines.Go(func() { s.accept(ctx) })
	s.goroutines.Go(func() { s.keepLooking(ctx) })
	return s, nil
}

func listen(cfg settings) (net.Listener, error) {
	address := net.JoinHostPort(cfg.host, "0")
	if !cfg.tls {
		return net.Listen("tcp", address)
	}
	config, err := jobsecret.TLS()
	if err != nil {
		return nil, err
	}
	return tls.Listen("tcp", address, config)
}

// NoteChange says that the process may have another membership now. It does not block.
func (s *Server) NoteChange() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Close takes the post away, and waits for the server's goroutines.
func (s *Server) Close() {
	s.stop()
	_ = s.listener.Close() // It only ends the wait for a connection.
	s.goroutines.Wait()
	_ = os.Remove(s.path) // A post that stays is taken for that of a process that has gone, which will be true.
}

func (s *Server) accept(ctx context.Context) {
	room := make(chan struct{}, maxConnections)
	for ctx.Err() == nil {
		room <- struct{}{} // Close ends every connection, so this cannot outlast it.
		conn, err := s.listener.Accept()
		if err != nil {
			<-room
			sleep(ctx, acceptPause) // The process may be short of descriptors for a while.
			continue
		}
		s.goroutines.Go(func() {
			defer func() { <-room }()
			s.answer(ctx, conn)
		})
	}
}

// answer drops all errors, since only the asker cares.
func (s *Server) answer(ctx context.Context, conn net.Conn) {
	ctx, cancel := context.WithTimeout(ctx, connectionTime)
	defer cancel()
	defer conn.Close() //nolint:errcheck // as above
	defer interruptWhenDone(ctx, conn)()
	if s.credentials.admit(conn) == nil {
		_ = json.NewEncoder(conn).Encode(s.read())
	}
}

func interruptWhenDone(ctx context.Context, conn net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
}

// keepLooking reads the status now and then. That gives the waits their times, which nothing on the way of a call does, and
// keeps the post's membership true.
func (s *Server) keepLooking(ctx context.Context) {
	for ctx.Err() == nil {
		start := time.Now()
		membership := MembershipOf(s.read().Statuses)
		rest := min(max(restPerLook*time.Since(start), lookPeriod), longestRest)
		if post := s.post; !membership.equal(post.Membership) {
			post.Membership = membership
			if post.write(s.path) == nil { // Otherwise the next look tries again.
				s.post = post
			}
		}
		select {
		case <-time.After(rest):
		case <-s.changed:
		case <-ctx.Done():
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
