package driverkit

import (
	"fmt"
	"sync/atomic"

	"github.com/varflow/varflow/device"
)

// order passes pieces through the same two blocks with no wait, so each command depends on the one before.
func order(r *run) {
	const pieces, size = 50, 1001
	s, all, second := r.stream(), r.trip(1, pieces*size), r.alloc(size)
	first := all.through
	for i := range pieces {
		t := all.part(i*size, size)
		r.must("Upload", s.Upload(first, t.from))
		r.must("Copy", s.Copy(second, first, size))
		r.must("Download", s.Download(t.to, second))
	}
	r.arrives("pieces that go through one block in turn", s.Record(), all)
}

// concurrentStreams makes every call of the accelerator from several goroutines, which also share a block.
func concurrentStreams(r *run) {
	const goroutines, rounds, size = 4, 10, 777
	shared := r.trip(1, goroutines*rounds*size)
	r.together(goroutines, func(g int) {
		s := r.stream()
		for round := range rounds {
			n := g*rounds + round
			handle, err := r.accelerator.Alloc(size + n)
			r.must("Alloc", err)
			host, err := r.accelerator.AllocPageLocked(size + n)
			r.must("AllocPageLocked", err)
			r.works(s, "a block, while other goroutines use theirs", block{device.Address{Handle: handle}, host}, n)
			r.accelerator.Free(handle)
			r.accelerator.FreePageLocked(host)

			t := shared.part(n*size, size)
			r.start(s, t)
			r.arrives("a part of a block, while other streams use the rest", s.Record(), t)
		}
	})
}

// heldStream also shows a call that waits for its work, which then never returns.
func heldStream(r *run) {
	s, t, other := r.stream(), r.trip(1, 100), r.alloc(100)
	before := s.Record()
	release := r.add(r.Hold, s)
	r.start(s, t)
	r.must("Copy", s.Copy(other, t.through, 100))
	behind, empty := s.Record(), s.Record()
	r.must("the Wait of an event ahead of held work", before.Wait())

	var released atomic.Bool
	waitFor := func(what string, e device.Event) func() {
		// A failure would release the stream, which must not happen while its destination is being looked at.
		var early bool
		wait := r.background(func() {
			r.must("Wait", e.Wait())
			early = !released.Load()
		})
		return func() {
			wait()
			r.require(!early, "the Wait of %s has returned while the stream was held", what)
		}
	}
	waitBehind, waitEmpty := waitFor("an event", behind), waitFor("an event with no work of its own", empty)
	settle()
	r.same("the destination of a download that is behind held work", t.to, make([]byte, 100))
	released.Store(true)
	release()
	waitBehind()
	waitEmpty()
	r.same("a download that was behind held work", t.to, t.want)
}

func independentStreams(r *run) {
	held, free, b := r.stream(), r.stream(), r.block(100)
	release := r.add(r.Hold, held)
	e := held.Record()
	wait := r.background(func() { r.must("Wait", e.Wait()) })
	settle()
	r.works(free, "a block, while another stream is held", b, 1)
	release()
	wait()
}

func emptyEvents(r *run) {
	const rounds, size = 4, 1 << 16
	s, all := r.stream(), r.trip(1, rounds*size)
	r.wait(s)
	for i := range rounds {
		t := all.part(i*size, size)
		r.start(s, t)
		first := s.Record()
		r.arrives("work before the previous event", s.Record(), t)
		r.must("Wait", first.Wait())
	}
}

// manyEvents has more at once than a process can have callbacks of purego, and waits for them in no order.
func manyEvents(r *run) {
	const count, size, stride = 2100, 3, 11 // The stride does not divide the count, so it reaches every event.
	s, all := r.stream(), r.trip(1, count*size)
	var events []device.Event
	for i := range count {
		r.start(s, all.part(i*size, size))
		events = append(events, s.Record())
	}
	for n := range count {
		i := n * stride % count
		r.arrives(fmt.Sprintf("the work before event %d", i), events[i], all.part(i*size, size))
	}
}

// waitsElsewhere waits for each event in a goroutine of its own, while the stream is given more.
func waitsElsewhere(r *run) {
	const count, size = 100, 501
	s, all := r.stream(), r.trip(1, count*size)
	var waits []func()
	for i := range count {
		t := all.part(i*size, size)
		r.start(s, t)
		e := s.Record()
		waits = append(waits, r.background(func() { r.arrives("work that another goroutine waits for", e, t) }))
	}
	for _, wait := range waits {
		wait()
	}
}

// waitBesideWork shows a Wait that keeps the stream from taking more work.
func waitBesideWork(r *run) {
	s, t := r.stream(), r.trip(1, 100)
	release := r.add(r.Hold, s)
	held := s.Record()
	wait := r.background(func() { r.must("Wait", held.Wait()) })
	settle()
	r.start(s, t)
	e := s.Record()
	release()
	r.arrives("work that was added during a Wait", e, t)
	wait()
}
