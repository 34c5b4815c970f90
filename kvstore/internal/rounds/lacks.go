package rounds

import "slices"

// Lacks returns the workers that a task waits for: those whose requests its round lacks, or that hold it back.
func (m *Machine[R, W]) Lacks(t *Task[R, W]) (workers []int) {
	if t.key.open == t {
		for worker, r := range t.Requests {
			if r == nil {
				workers = append(workers, worker)
			}
		}
	}
	if slices.Contains(t.key.heldBack, t) {
		for worker := range t.key.clocks {
			if m.holdsBack(worker, t) {
				workers = append(workers, worker)
			}
		}
	}
	return workers
}
