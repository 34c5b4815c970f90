package backend

import (
	"context"
	"slices"
	"sync"
	"time"
)

// tree is one rank's node in a tree over the host back end, through which the ranks of a library vote on a call and wait
// for its end. Its messages are of one byte, since a transport need not wait for an empty one.
//
// A back end reports an abort or a lost rank only to a call that is waiting for a message. So from the start of a rank's
// work until all ranks have finished theirs, it waits for one from each of its neighbours. Three messages cross each edge:
//
//	finished      up, once the work of the child and of all below it has succeeded
//	released      down, once the root knows that of all ranks
//	acknowledged  up, at once; it is there so that a parent has something to wait for from a child that has finished
//
// A rank that has finished can still be lost while others need its memory or its threads, which is why it stays watched.
// A loss is seen by the neighbours alone. They close, and so pass it on.
type tree struct {
	host     Backend
	parent   []int // empty on the root
	children []int
}

// treeFanOut keeps a host's 8 devices within two levels, and bounds the goroutines of a wait.
const treeFanOut = 4

func newTree(host Backend) tree {
	t, rank := tree{host: host}, host.Rank()
	if rank > 0 {
		t.parent = []int{(rank - 1) / treeFanOut}
	}
	for child := rank*treeFanOut + 1; child <= (rank+1)*treeFanOut && child < host.Size(); child++ {
		t.children = append(t.children, child)
	}
	return t
}

// vote tells whether all ranks say yes.
func (t tree) vote(ctx context.Context, yes bool) (bool, error) {
	below, err := t.receive(ctx, t.children)
	if err != nil {
		return false, err
	}
	if err := t.send(ctx, t.parent, yes && below); err != nil {
		return false, err
	}
	above, err := t.receive(ctx, t.parent)
	if err != nil {
		return false, err
	}
	all := yes && below && above
	return all, t.send(ctx, t.children, all)
}

// newsDelay is how long a rank whose library has failed waits for the host back end to give a better reason. A library may
// notice first that a rank has died, and cannot say which.
const newsDelay = 100 * time.Millisecond

// awaitAll returns when the work of every rank has succeeded, or with the first failure that this rank hears of.
func (t tree) awaitAll(ctx context.Context, work *pluginCall) error {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	// Each neighbour has a goroutine, because an Exchange with several would stop watching those that it has heard from.
	watch := func(peer int, signals ...chan<- struct{}) {
		watchers.Go(func() {
			err := guarded(func() error { return t.signalEach(ctx, peer, signals) }, fail)
			if err != nil {
				fail(err)
			}
		})
	}
	finished, acknowledged := make(chan struct{}, len(t.children)), make(chan struct{}, len(t.children))
	released := make(chan struct{}, len(t.parent))
	for _, child := range t.children {
		watch(child, finished, acknowledged)
	}
	for _, parent := range t.parent {
		watch(parent, released)
	}

	if err := t.conclude(ctx, work, finished, released, acknowledged); err != nil {
		fail(err)
		return context.Cause(ctx)
	}
	return nil
}

// signalEach receives a message from peer for each of the channels, and then signals on it.
func (t tree) signalEach(ctx context.Context, peer int, signals []chan<- struct{}) error {
	for _, signal := range signals {
		if _, err := t.receive(ctx, []int{peer}); err != nil {
			return err
		}
		signal <- struct{}{}
	}
	return nil
}

// conclude is the sending half of awaitAll. ctx ends when a watcher fails.
func (t tree) conclude(ctx context.Context, work *pluginCall, finished, released, acknowledged <-chan struct{}) error {
	if err := awaitSignals(ctx, work.ended, 1); err != nil {
		return err
	}
	if work.err != nil {
		select {
		case <-ctx.Done():
		case <-time.After(newsDelay):
		}
		return work.err
	}
	if err := awaitSignals(ctx, finished, len(t.children)); err != nil {
		return err
	}
	if err := t.send(ctx, t.parent, true); err != nil {
		return err
	}
	if err := awaitSignals(ctx, released, len(t.parent)); err != nil {
		return err
	}
	if err := t.send(ctx, slices.Concat(t.children, t.parent), true); err != nil {
		return err
	}
	return awaitSignals(ctx, acknowledged, len(t.children))
}

func awaitSignals(ctx context.Context, signals <-chan struct{}, count int) error {
	for range count {
		select {
		case <-signals:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (t tree) send(ctx context.Context, peers []int, yes bool) error {
	if len(peers) == 0 {
		return nil
	}
	data := []byte{0}
	if yes {
		data[0] = 1
	}
	sends := make([]Message, len(peers))
	for i, peer := range peers {
		sends[i] = Message{peer, data}
	}
	return t.host.Exchange(ctx, sends, nil)
}

// receive takes a message from each of the peers, and tells whether all say yes.
func (t tree) receive(ctx context.Context, peers []int) (bool, error) {
	if len(peers) == 0 {
		return true, nil
	}
	data, recvs := make([]byte, len(peers)), make([]Message, len(peers))
	for i, peer := range peers {
		recvs[i] = Message{peer, data[i : i+1]}
	}
	err := t.host.Exchange(ctx, nil, recvs)
	return !slices.Contains(data, 0), err
}
