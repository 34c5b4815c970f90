package statuspost

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"

	"github.com/varflow/varflow/internal/launch/jobsecret"
	"github.com/varflow/varflow/status/live"
)

// maxAnswerBytes is enough for a process with thousands of ranks in it.
const maxAnswerBytes = 64 << 20

// NotAdmittedError says that a process may well be alive, and that this asker may not ask it.
type NotAdmittedError struct{ reason string }

func (e *NotAdmittedError) Error() string { return e.reason }

// Ask returns the status of the process that has left a post. If that has a secret, it tries each of secrets.
func Ask(ctx context.Context, post *Post, secrets []string) (live.Process, error) {
	address, err := post.dialAddress()
	if err != nil {
		return live.Process{}, err
	}
	tried := secrets
	if !post.Secret || len(secrets) == 0 {
		tried = []string{""} // Even an asker that will be refused learns whether the process has died.
	}
	for _, secret := range tried {
		p, err := askOnce(ctx, address, post.TLS, credentials{postID: post.ID, secret: secret})
		switch {
		case err != nil && ctx.Err() != nil:
			return p, context.Cause(ctx)
		case !errors.Is(err, errRefused):
			return p, err
		}
	}
	switch {
	case !post.Secret:
		return live.Process{}, errStranger
	case len(secrets) == 0:
		return live.Process{}, &NotAdmittedError{"it needs the job's secret: set VARFLOW_SECRET"}
	}
	return live.Process{}, &NotAdmittedError{"it refuses the secret: set VARFLOW_SECRET to the job's"}
}

func (p *Post) dialAddress() (string, error) {
	ownHost, _ := os.Hostname() // The post has "" too if this fails.
	ip, port := p.Address.Addr(), strconv.Itoa(int(p.Address.Port()))
	switch {
	case ip.IsLoopback() && p.Host != ownHost:
		return "", &NotAdmittedError{"it listens on loopback: ask on its host, or start the job with VARFLOW_SECRET"}
	case !ip.IsUnspecified():
		return p.Address.String(), nil
	case p.Host == ownHost:
		return net.JoinHostPort(loopback, port), nil
	}
	return net.JoinHostPort(p.Host, port), nil
}

func askOnce(ctx context.Context, address string, isTLS bool, c credentials) (p live.Process, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return p, err
	}
	defer conn.Close() //nolint:errcheck // All has been read by then.
	defer interruptWhenDone(ctx, conn)()
	if isTLS {
		config, err := jobsecret.TLS()
		if err != nil {
			return p, err
		}
		conn = tls.Client(conn, config)
	}
	if err := c.introduce(conn); err != nil {
		return p, err
	}
	if err := json.NewDecoder(io.LimitReader(conn, maxAnswerBytes)).Decode(&p); err != nil {
		return live.Process{}, fmt.Errorf("its answer is broken: %w", err)
	}
	return p, nil
}
