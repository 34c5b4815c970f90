package main

import "fmt"

// history is what the processes of an elastic job have reported of its steps. Their own checks show that the weights have
// each step once. They cannot show two views that go on apart, since each would have the right weights.
type history struct {
	views map[int]view // by step, the view in which it has ended
	next  int          // is the step after the highest of those
}

func (h *history) add(e stepEvent) error {
	if earlier, ok := h.views[e.Step]; ok && earlier != e.View {
		return fmt.Errorf("step %d has ended twice: in the views %+v and %+v", e.Step, earlier, e.View)
	}
	if h.views == nil {
		h.views = map[int]view{}
	}
	h.views[e.Step] = e.View
	h.next = max(h.next, e.Step+1)
	return nil
}

// rewind forgets the steps from this one on, which were lost with all that held them.
func (h *history) rewind(step int) {
	for ; h.next > step; h.next-- {
		delete(h.views, h.next-1)
	}
}
