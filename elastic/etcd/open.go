package etcd

import (
	"context"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/varflow/varflow/elastic/rendezvous"
)

func init() {
	rendezvous.Register("etcd", rendezvous.Driver{Open: open})
	rendezvous.Register("etcds", rendezvous.Driver{Open: open})
}

func open(ctx context.Context, url string, cfg rendezvous.Config) (rendezvous.Rendezvous, error) {
	l, err := parseURL(url)
	if err != nil {
		return nil, fmt.Errorf("etcd: the URL is wrong: %w", err)
	}
	c, err := connect(ctx, l, cfg)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l, err)
	}
	return c, nil
}

func connect(ctx context.Context, l location, cfg rendezvous.Config) (*connection, error) {
	creds, err := loadCredentials(l)
	if err != nil {
		return nil, err
	}
	timeout := wholeSeconds(cfg.PeerTimeout)
	client, err := newClient(l, creds, timeout)
	if err != nil {
		return nil, err
	}
	c := &connection{client: client, name: l.String(), layout: newLayout(l.path), process: cfg.ProcessID, timeout: timeout}
	c.mirror = newMirror(c.layout, c.process)

	err = c.checkFormat(ctx, func(error) error { return diagnose(ctx, l.endpoints, creds.tls) })
	if err == nil {
		err = c.start(ctx)
	}
	if err != nil {
		_ = client.Close()
		return nil, err
	}
	return c, nil
}

// wholeSeconds rounds a time-out up to the life of a lease.
func wholeSeconds(d time.Duration) time.Duration {
	const longest = 365 * 24 * time.Hour // etcd refuses lives of centuries
	return (min(d, longest) + time.Second - 1).Truncate(time.Second)
}

// checkFormat marks a new job with this version of the format, and refuses a job that has another.
func (c *connection) checkFormat(ctx context.Context, giveUp func(error) error) error {
	key, found := c.layout.formatKey(), formatVersion
	err := c.client.retry(ctx, giveUp, func(ctx context.Context) error {
		response, err := c.client.Txn(ctx).If(absent(key)).Then(clientv3.OpPut(key, formatVersion)).Else(clientv3.OpGet(key)).Commit()
		if err == nil && !response.Succeeded {
			found = string(response.Responses[0].GetResponseRange().Kvs[0].Value)
		}
		return err
	})
	if err == nil && found != formatVersion {
		return fmt.Errorf("the job is stored in format %.20q, and this program knows only format %s", found, formatVersion)
	}
	return err
}

// start announces the process, reads the job, and then keeps both up to date until Close.
func (c *connection) start(ctx context.Context) error {
	var lease clientv3.LeaseID
	err := c.client.retry(ctx, nil, func(ctx context.Context) (err error) {
		lease, err = c.takeLease(ctx, c.layout.formatKey(), clientv3.OpPut(c.ownKey(sectionOpened), ""))
		return err
	})
	if err != nil {
		return err
	}

	// The lease is renewed from now on, since the first read of a long job may outlast it.
	var background context.Context
	background, c.cancel = context.WithCancel(context.Background())
	c.tasks.Go(func() { c.keepAlive(background, lease) })
	revision, err := c.readAll(ctx)
	if err != nil {
		c.stop()
		return err
	}
	c.tasks.Go(func() { c.follow(background, revision) })
	return nil
}
