package nesting

import (
	"slices"
	"time"

	"github.com/varflow/varflow/engine"
)

// An async op has waited for its children if the last of them ended no longer before it than maxLag, and than its wait
// divided by waitPerLag. A wider margin would take more transfers for parents because an op happened to end just before them.
const (
	maxLag     = time.Millisecond
	waitPerLag = 10
)

// Op is what has been inferred of one event.
type Op struct {
	// Returned is when it gave up its worker for good. It lies between its start and its end, even in a damaged trace.
	Returned time.Time
	// Children has the indices of the events that it has pushed and waited for. If there are any, FirstPush is their
	// earliest push and LastEnd their latest end.
	Children           []int
	FirstPush, LastEnd time.Time

	// work is the time until Returned, less that in which a stand-in ran other ops. So a wait splits it into several spans.
	work []span
}

type span struct{ from, to time.Time }

// WorkBetween returns for how long the op had its worker to itself between two times.
func (op Op) WorkBetween(from, to time.Time) (sum time.Duration) {
	for _, s := range op.work {
		sum += max(earlier(s.to, to).Sub(later(s.from, from)), 0)
	}
	return sum
}

// Infer returns an Op for each event. They are in push order, and none ends before it starts.
func Infer(events []engine.Event) []Op {
	type worker struct {
		pool   string
		number int
	}
	ops := make([]Op, len(events))
	byWorker, byPush := map[worker][]int{}, make([]int, len(events))
	for i := range events {
		event := &events[i]
		ops[i].Returned = event.Ended
		if event.Async {
			ops[i].Returned = earlier(later(event.Returned, event.Started), event.Ended)
		}
		ops[i].work = []span{{event.Started, ops[i].Returned}}
		if event.Worker >= 0 {
			w := worker{event.Pool, event.Worker}
			byWorker[w] = append(byWorker[w], i)
		}
		byPush[i] = i
	}
	for _, taken := range byWorker {
		leaveOutStandIns(events, ops, taken)
	}
	slices.SortStableFunc(byPush, func(a, b int) int { return events[a].Pushed.Compare(events[b].Pushed) })
	for i := range ops {
		op := &ops[i]
		hasWaited := len(op.work) > 1
		if !hasWaited && !events[i].Async {
			continue
		}
		op.findChildren(events, i, byPush)
		if !hasWaited && !op.endsWithChildren(events[i].Ended) {
			op.Children = nil
		}
	}
	return ops
}

// leaveOutStandIns takes from the work of one worker's ops the time in which its stand-ins ran ops that started later.
func leaveOutStandIns(events []engine.Event, ops []Op, taken []int) {
	slices.SortStableFunc(taken, func(a, b int) int { return events[a].Started.Compare(events[b].Started) })
	// busy has the spans of the stand-ins' ops that started after the present one. They are disjoint, and the earliest is last.
	var busy []span
	for _, i := range slices.Backward(taken) {
		op, whole := &ops[i], ops[i].work[0]
		beyond := len(busy)
		for beyond > 0 && busy[beyond-1].from.Before(whole.to) {
			beyond--
			lent := busy[beyond]
			op.work[len(op.work)-1].to = lent.from
			op.work = append(op.work, span{earlier(lent.to, whole.to), whole.to})
		}
		if !events[i].StandIn {
			continue
		}
		if beyond < len(busy) {
			whole.to = later(whole.to, busy[beyond].to)
		}
		busy = append(busy[:beyond], whole)
	}
}

// findChildren takes the indices of the events in the order of their times of push.
func (op *Op) findChildren(events []engine.Event, self int, byPush []int) {
	ended := events[self].Ended
	next := 0
	for _, s := range op.work {
		skipped, _ := slices.BinarySearchFunc(byPush[next:], s.from, func(i int, t time.Time) int { return events[i].Pushed.Compare(t) })
		for next += skipped; next < len(byPush) && !events[byPush[next]].Pushed.After(s.to); next++ {
			index := byPush[next]
			child := &events[index]
			if index <= self || !child.Started.Before(ended) || child.Ended.After(ended) {
				continue
			}
			if len(op.Children) == 0 {
				op.FirstPush, op.LastEnd = child.Pushed, child.Pushed
			}
			op.Children, op.LastEnd = append(op.Children, index), later(op.LastEnd, child.Ended)
		}
	}
}

func (op *Op) endsWithChildren(ended time.Time) bool {
	wait := ended.Sub(op.Returned)
	return len(op.Children) > 0 && wait > 0 && ended.Sub(op.LastEnd) <= min(maxLag, wait/waitPerLag)
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
