package conformance

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/testutil/internal/sockets"
	"github.com/varflow/varflow/testutil/internal/wiretap"
)

// This file checks that a back end on a network honours backend.Network. One that uses no network has no need to.

// secret is longer than a block of SHA-256, and than any key that it might be cut down to.
var secret = "the secret of the job: " + strings.Repeat("tK7qZ2wX9m", 7)

// checkSettings requires that the back end works with all the settings that it does not deny.
func checkSettings(c *check) {
	network := &c.member.job.Network
	if !c.CannotAuthenticate {
		network.ID, network.Secret = "job 7", secret
		network.TLS = !c.CannotEncrypt
	}
	if !c.CannotTimeOut {
		network.PeerTimeout = time.Minute
	}
	c.open(c.ctx, c.swap)
	c.exchangeWithAll(8, 0, 16<<10, 1<<20)
	c.tour()
	child := c.split(reversed(everyone(c.size)))
	child.tour()
	c.barrier()
	child.endAndRequire(closing, 0)
	c.substep().endAndRequire(aborting, 0)
	c.barrier()
}

// checkSecrecy looks for the secret in all that the ranks tell each other.
func checkSecrecy(c *check) {
	const rule = "Job.Secret is never sent"
	c.member.job.Secret = secret
	start := []byte(secret)[:15] // The start shows a secret that is cut short too. In base64, 15 bytes need no padding.
	forms := [][]byte{start, hex.AppendEncode(nil, start), base64.StdEncoding.AppendEncode(nil, start)}
	holdsSecret := func(data []byte) bool {
		return slices.ContainsFunc(forms, func(form []byte) bool { return bytes.Contains(data, form) })
	}
	c.withTap(func(tap *wiretap.Tap, startUp [][]byte) {
		c.require(!slices.ContainsFunc(startUp, holdsSecret), rule, "the data that it gave to Job.Swap holds it")
		c.exchangeWithAll(8)
		c.split(everyone(c.size)).exchangeWithAll(8)
		c.barrier()
		c.require(!slices.ContainsFunc(tap.Streams(), holdsSecret), rule, "it has passed over a connection")
		c.skipUnlessRelayed(tap)
	})
}

// refusalTime returns how long a stranger is given to get through, since a back end may refuse it by waiting for the true
// rank. Where the factory can be called twice, that is several times as long as the true ranks take.
func (c *check) refusalTime() time.Duration {
	if c.member.placement != asGoroutines {
		return 2 * time.Second
	}
	start := time.Now()
	c.closingAfter(func() { c.fresh().exchangeWithAll(8) })
	return max(time.Second, 4*time.Since(start))
}

// checkStranger gives one rank other credentials than the rest have. No message may then pass between it and them.
func checkStranger(what string, stranger func(size int) int, change func(*backend.Network)) func(*check) {
	return func(c *check) {
		const rule = "a peer has to prove that it belongs to the job"
		network, odd := &c.member.job.Network, stranger(c.size)
		network.ID, network.Secret = "job 7", secret
		patience := c.refusalTime()
		newSockets := c.watchSockets()
		if c.rank == odd {
			change(network)
		}
		c.doing("rank %d having %s", odd, what)
		ctx, cancel := context.WithTimeout(c.ctx, patience)
		defer cancel()
		var err error
		c.within(patience+c.promptTimeout(), func() {
			// A rank that has refused the stranger makes no more swaps. The others then get an error from theirs.
			c.group, err = c.tryOpen(ctx, c.swap)
			if err == nil {
				err = c.tryCall(ctx, c.exchange(c.withAll(8)...))
			}
		})
		if err != nil || !c.allGoOn() {
			return
		}
		c.skipWithoutNetwork(newSockets)
		if !c.sendsPlaintext(newSockets, 4000) {
			c.skip("the back end encrypts although it is not asked to, so it has credentials of its own")
		}
		c.require(false, rule, "all the ranks have exchanged messages. If the back end cannot tell, set CannotAuthenticate")
	}
}

// marker is the byte whose runs give plaintext away.
const marker = 'Z'

// sendsPlaintext tells all ranks whether messages of this size can be read on the network.
func (c *check) sendsPlaintext(newSockets sockets.Set, size int) bool {
	return c.showsMarker(newSockets, func(c *check) {
		c.doing("a message of %d bytes", size)
		content := repeated(marker)(size)
		c.mustExchange(transfer{c.next(), true, content}, transfer{c.previous(), false, content})
	})
}

// showsMarker runs a step that sends runs of the marker, while the network drops them. It tells all ranks whether that
// has held the step up.
func (c *check) showsMarker(newSockets sockets.Set, step func(*check)) bool {
	const patience = time.Second
	defer newSockets.Restore()
	if err := newSockets.DropRunsOf(marker); err != nil {
		c.skip("%v", err)
	}
	before := newSockets.Dropped()
	c.barrier()

	delivered := make(chan struct{})
	wait := c.start(func(c *check) {
		defer close(delivered)
		step(c)
	})
	// TCP drops a packet now and then for reasons of its own, and a busy machine is slow, but hardly both for long.
	heldUp := false
	for waited := patience; waited <= max(c.promptTimeout(), patience) && !heldUp; waited += patience {
		select {
		case <-delivered:
		case <-time.After(patience):
		}
		if !c.onAnyRank(!isClosed(delivered)) {
			break
		}
		heldUp = c.onAnyRank(newSockets.Dropped() > before+1)
	}
	newSockets.Restore()
	if !heldUp {
		wait()
	}
	c.barrier()
	return heldUp
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

func checkEncryption(c *check) {
	const rule = "with Job.TLS, all data is encrypted"
	newSockets := c.watchSockets()
	c.member.job.Secret, c.member.job.TLS = secret, true
	c.open(c.ctx, c.swap)
	c.exchangeWithAll(8)
	c.skipWithoutNetwork(newSockets)
	child := c.split(everyone(c.size))
	child.exchangeWithAll(8)
	c.barrier()
	for i, k := range []*check{c, child} {
		for _, size := range []int{600, 20_000, 2 << 20} {
			k.require(!k.sendsPlaintext(newSockets, size), rule,
				"in %s it has passed in the clear. If the back end cannot encrypt, set CannotEncrypt", []string{"the first group", "a split"}[i])
		}
	}
	c.require(!c.showsMarker(newSockets, func(c *check) {
		c.doing("an abort")
		if c.rank == 0 {
			c.b.Abort(aborting.cause(0, errors.New(strings.Repeat(string(marker), 1000))))
		}
		c.requireError(c.tryExchange(c.from(c.next(), 8)), backend.ErrAborted, "", ruleAbort)
	}), rule, "the cause of an abort has passed in the clear")
}

// checkHost takes an address on loopback that is not the usual one.
func checkHost(address string) func(*check) {
	return func(c *check) { c.requireHost(netip.MustParseAddr(address)) }
}

func (c *check) requireHost(host netip.Addr) {
	const rule = "the other ranks reach this one at Job.Host"
	newSockets := c.watchSockets()
	listener, err := net.Listen("tcp", netip.AddrPortFrom(host, 0).String())
	if err != nil {
		c.skip("this machine has not the address %v", host)
	}
	_ = listener.Close()

	c.member.job.Host = host.String()
	if !c.CannotAuthenticate {
		c.member.job.Secret = secret
	}
	c.open(c.ctx, c.swap)
	c.exchangeWithAll(8)
	c.split(everyone(c.size)).exchangeWithAll(8)
	c.skipWithoutNetwork(newSockets)
	for ends := range slices.Chunk(newSockets.Endpoints(), 2) {
		c.require(slices.Contains(ends, host), rule,
			"it is %v, but a connection is between %v and %v. If the back end cannot choose, set CannotChooseHost", host, ends[0], ends[1])
	}
	c.barrier()
}
