package rendezvous

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"sync"
	"time"

	"github.com/varflow/varflow/internal/launch/jobfolder"
)

// A regroup is a few quick rounds of Create and Watch, and between regroups nothing happens for hours. So the pause between
// polls is a fraction of the time since the last Create or change, within these bounds.
const (
	minPause      = time.Millisecond
	maxPause      = 50 * time.Millisecond
	pauseFraction = 5

	// The shortest pause grows by minPause for so many processes, or a large job's polls would take the processors from
	// the very processes that they wait for.
	processesPerMinPause = 8

	// minFolderTimeout leaves room for several heartbeats, which come only with polls.
	minFolderTimeout = 6 * maxPause
)

var errClosed = errors.New("the connection is closed")

// folder is a connection to a rendezvous in a folder. One goroutine, serve, touches the files, and the methods only wait
// for it. So they end with their contexts even while a network file system hangs.
type folder struct {
	dir     string
	timeout time.Duration

	creates   chan createRequest
	closing   chan struct{}
	closeOnce sync.Once
	closed    chan struct{}
	closeErr  error // set before closed is

	newsMu  sync.Mutex
	news    Changes       // what Watch has not returned yet
	failure error         // that of the last poll, until Watch has returned it
	hasNews chan struct{} // wakes Watch
}

type createRequest struct {
	key    string
	value  []byte
	result chan error
}

func openFolder(ctx context.Context, url string, cfg Config) (Rendezvous, error) {
	dir, _ := jobfolder.Path(url)
	dir, err := filepath.Abs(dir) // the program may change its directory later
	if err != nil {
		return nil, fmt.Errorf("rendezvous: %w", err)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	cfg.PeerTimeout = max(cfg.PeerTimeout, minFolderTimeout)
	f := &folder{
		dir: dir, timeout: cfg.PeerTimeout, news: noChanges(),
		creates: make(chan createRequest), closing: make(chan struct{}), closed: make(chan struct{}), hasNews: make(chan struct{}, 1),
	}
	opened := make(chan error, 1)
	go f.serve(cfg, opened)
	select {
	case err := <-opened:
		if err != nil {
			return nil, f.named(err)
		}
		return f, nil
	case <-ctx.Done():
		close(f.closing)
		return nil, context.Cause(ctx)
	}
}

func noChanges() Changes { return Changes{Keys: map[string][]byte{}, Processes: map[string]Presence{}} }

func (c Changes) isEmpty() bool { return len(c.Keys)+len(c.Processes) == 0 }

func (f *folder) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rendezvous: the folder %s: %w", f.dir, err)
}

func (f *folder) serve(cfg Config, opened chan<- error) {
	defer close(f.closed)
	s, err := joinFolder(f.dir, cfg)
	if err != nil {
		opened <- err
		return
	}
	f.publish(s.takeChanges(), nil)
	opened <- nil

	lastActive := time.Now()
	poll := time.NewTimer(minPause)
	defer poll.Stop()
	for {
		select {
		case <-f.closing:
			f.closeErr = s.leave()
			return
		case request := <-f.creates:
			err := s.create(request.key, request.value)
			f.publish(s.takeChanges(), nil)
			request.result <- err
			// A stream of Creates must not put the poll off for ever, since the heartbeat comes with it.
			poll.Reset(pause(0, len(s.present)) - time.Since(s.lastPoll))
			lastActive = time.Now()
		case <-poll.C:
			err := s.poll()
			changes := s.takeChanges()
			if !changes.isEmpty() {
				lastActive = time.Now()
			}
			f.publish(changes, err)
			poll.Reset(pause(time.Since(lastActive), len(s.present)))
		}
	}
}

// pause returns the time between two polls.
func pause(sinceActive time.Duration, others int) time.Duration {
	shortest := minPause * time.Duration(1+others/processesPerMinPause)
	return min(max(sinceActive/pauseFraction, shortest), maxPause)
}

// publish hands Watch what serve has found.
func (f *folder) publish(changes Changes, failure error) {
	f.newsMu.Lock()
	maps.Copy(f.news.Keys, changes.Keys)
	maps.Copy(f.news.Processes, changes.Processes)
	f.failure = failure
	f.newsMu.Unlock()
	if !changes.isEmpty() || failure != nil {
		select {
		case f.hasNews <- struct{}{}:
		default:
		}
	}
}

func (f *folder) Create(ctx context.Context, key string, value []byte) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	request := createRequest{key: key, value: bytes.Clone(value), result: make(chan error, 1)}
	select {
	case f.creates <- request:
	case <-f.closing:
		return f.named(errClosed)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case err := <-request.result:
		return f.named(err)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (f *folder) Watch(ctx context.Context) (Changes, error) {
	for ctx.Err() == nil {
		if changes, err := f.takeNews(); err != nil || !changes.isEmpty() {
			return changes, f.named(err)
		}
		select {
		case <-f.hasNews:
		case <-f.closing:
			return Changes{}, f.named(errClosed)
		case <-ctx.Done():
		}
	}
	return Changes{}, context.Cause(ctx)
}

// takeNews returns each failure once, so a caller that tries again at once does so no faster than the polls.
func (f *folder) takeNews() (Changes, error) {
	f.newsMu.Lock()
	defer f.newsMu.Unlock()
	if news := f.news; !news.isEmpty() {
		f.news = noChanges()
		return news, nil
	}
	failure := f.failure
	f.failure = nil
	return Changes{}, failure
}

func (f *folder) Close() error {
	f.closeOnce.Do(func() { close(f.closing) })
	select {
	case <-f.closed:
		return f.named(f.closeErr)
	case <-time.After(f.timeout):
		return f.named(fmt.Errorf("its file system has not answered for %v", f.timeout))
	}
}
