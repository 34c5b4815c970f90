package conformance

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"
)

// check is one goroutine's part in one rank's run of a case. All ranks run the same function on their checks. A method
// that finds a broken rule panics with a *Violation, so a case reads as the story of a back end that works.
//
// A rank that uses several groups, or several goroutines, derives a check for each with on or start.
type check struct {
	Options
	name string
	ctx  context.Context

	// group is the one under test, in which this rank has that rank of size.
	*group
	rank, size int

	// member is what the rank's checks share.
	member   *member
	watchdog *watchdog

	parent *check
	input  atomic.Pointer[string]
	// retired are the buffers of the last call, which nobody may touch any more.
	retired []*buffer
}

// settleTime lets a call that is to block get there, or a fault that comes late show. A correct back end passes however
// long anything takes.
const settleTime = 20 * time.Millisecond

// on returns a check of another group.
func (c *check) on(g *group) *check {
	derived := &check{
		Options: c.Options, name: c.name, ctx: c.ctx, group: g, rank: c.rank, size: c.size,
		member: c.member, watchdog: c.watchdog, parent: c,
	}
	if g != nil {
		derived.rank, derived.size = g.b.Rank(), g.b.Size()
	}
	return derived
}

// substep returns a check of the same group. What it is doing is added to what c is doing, and does not replace that.
func (c *check) substep() *check { return c.on(c.group) }

// doing says what the goroutine is about to do, for a violation, and tells the watchdog that the last step has ended.
func (c *check) doing(format string, args ...any) {
	c.input.Store(new(fmt.Sprintf(format, args...)))
	c.watchdog.noteStep(c)
}

// activity joins what this check is doing to what those are doing from which it derives.
func (c *check) activity() string {
	var steps []string
	for k := c; k != nil; k = k.parent {
		if input := k.input.Load(); input != nil {
			steps = append([]string{*input}, steps...)
		}
	}
	return strings.Join(steps, ", ")
}

// violation names the rank as the job does, whatever split the check is on.
func (c *check) violation(rule, format string, args ...any) *Violation {
	first := c
	for first.parent != nil {
		first = first.parent
	}
	return &Violation{c.name, rule, first.rank, first.size, c.activity(), fmt.Sprintf(format, args...), c.Seed}
}

func (c *check) require(ok bool, rule, format string, args ...any) {
	if !ok {
		panic(c.violation(rule, format, args...))
	}
}

func (c *check) requireNoError(err error) { c.require(err == nil, ruleWorks, "%v", err) }

// requireError requires an error that wraps sentinel and holds text.
func (c *check) requireError(err, sentinel error, text, rule string) {
	c.require(errors.Is(err, sentinel) && strings.Contains(err.Error(), text), rule, "want %q with %q, got: %v", sentinel, text, err)
}

// breaks tells whether a result is a violation of this rule.
func breaks(result error, rule string) bool {
	violation, ok := errors.AsType[*Violation](result)
	return ok && violation.Rule == rule
}

// skipped ends a case that turns out not to apply. If one rank skips, all do.
type skipped struct{ reason string }

func (s skipped) Error() string { return s.reason }

func (c *check) skip(format string, args ...any) { panic(skipped{fmt.Sprintf(format, args...)}) }

// random gives the same numbers on every rank that asks with the same labels.
func (c *check) random(labels ...int) *rand.Rand {
	return rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, c.Seed, labels))))
}

// peers yields the other ranks of the group.
func (c *check) peers(yield func(int) bool) {
	for peer := range c.size {
		if peer != c.rank && !yield(peer) {
			return
		}
	}
}

// next and previous are the rank's neighbours in a ring.
func (c *check) next() int     { return (c.rank + 1) % c.size }
func (c *check) previous() int { return (c.rank + c.size - 1) % c.size }

// start runs fn on a goroutine of its own, and returns a function that waits for it. A violation there ends the case at
// once, since the other goroutines might wait for this one for ever.
func (c *check) start(fn func(*check)) (wait func()) {
	derived := c.substep()
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer c.watchdog.forget(derived)
		if err = derived.catch(func() { fn(derived) }); err != nil {
			c.watchdog.report(err)
		}
	}()
	return func() {
		<-done
		if err != nil {
			panic(err)
		}
	}
}

// together runs functions side by side, and waits for them all.
func (c *check) together(fns ...func(*check)) {
	var waits []func()
	for _, fn := range fns {
		waits = append(waits, c.start(fn))
	}
	for _, wait := range waits {
		wait()
	}
}

// catch turns the panic with which a check ends into an error.
func (c *check) catch(fn func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *Violation:
			err = r
		case skipped:
			err = r
		default:
			err = c.violation(ruleNoPanic, "%v\n%s", r, debug.Stack())
		}
	}()
	fn()
	return nil
}
