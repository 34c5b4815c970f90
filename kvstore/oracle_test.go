package kvstore_test

import (
	"slices"

	"github.com/varflow/varflow/kvstore"
)

// oracle follows the rules of docs/kvstore.md one step after another. It shares no code with the store.
type oracle struct {
	updater updaterKind
	keys    map[string]oracleKey

	job       jobPlan
	anyClosed bool
}

// oracleKey is a key from one Init on. Its numbers are replaced and never changed, so expectations can share them.
type oracleKey struct {
	shape           []int
	value, momentum []float32
	updates         int
	residuals       [][]float32 // by worker

	failure      []faultKind   // It lasts until the next Init.
	roundFailure [][]faultKind // by worker: that of its latest push
}

// expectation is how one call must end.
type expectation struct {
	// causes is empty if the call succeeds. Otherwise its error names one of them.
	causes []faultKind
	pulled []float32
	// mayBeTorn says that some of a split key's servers may answer though others fail.
	mayBeTorn bool
	snapshot  map[string]oracleKey
}

// predict returns the expectation of each call of each step of a job.
func (o *oracle) predict(j jobPlan) [][]expectation {
	o.job, o.anyClosed = j, false
	all := make([][]expectation, len(j.Steps))
	for n, s := range j.Steps {
		var common expectation
		switch s.Kind {
		case initStep, tableStep:
			common.causes = o.init(s)
		case pushStep, pullStep:
			all[n] = o.pushOrPull(s)
			continue
		case barrierStep:
			common.causes = o.absence()
		case snapshotStep, saveStep:
			common = o.snapshot()
		case restoreStep, loadStep:
			o.restore()
		case closeStep:
			o.anyClosed = true
		}
		all[n] = slices.Repeat([]expectation{common}, len(s.Calls))
	}
	return all
}

// absence is the failure of whatever needs all workers.
func (o *oracle) absence() []faultKind {
	if o.anyClosed {
		return []faultKind{closedWorker}
	}
	return nil
}

func (o *oracle) init(s plannedStep) []faultKind {
	n := elementsOf(s.Shape)
	k := oracleKey{shape: s.Shape, value: s.Calls[0].data(0, n), momentum: make([]float32, n), failure: o.absence()}
	if s.Kind == tableStep {
		for i := range k.value {
			k.value[i] = tableElement(i)
		}
	}
	for _, c := range s.Calls {
		isRead := s.Kind == initStep && c.Worker == 0
		if c.Fault != "" && (c.Fault != failedInput || isRead) {
			k.failure = append(k.failure, c.Fault)
		}
	}
	o.keys[s.Key] = o.withNewWorkers(k)
	return k.failure
}

func (o *oracle) withNewWorkers(k oracleKey) oracleKey {
	k.residuals = slices.Repeat([][]float32{make([]float32, len(k.value))}, o.job.Workers)
	k.roundFailure = make([][]faultKind, o.job.Workers)
	return k
}

func (o *oracle) snapshot() expectation {
	want := expectation{causes: o.absence(), snapshot: map[string]oracleKey{}}
	for name, k := range o.keys {
		k.residuals = slices.Clone(k.residuals)
		want.snapshot[name] = k
		want.causes = append(want.causes, k.failure...)
	}
	return want
}

// restore deals the saved residuals out to the new workers, if they compress.
func (o *oracle) restore() {
	for name, saved := range o.keys {
		k := o.withNewWorkers(saved)
		for worker, residual := range saved.residuals {
			if heir := worker % o.job.Workers; o.job.Bits > 0 {
				k.residuals[heir] = plus(k.residuals[heir], residual)
			}
		}
		o.keys[name] = k
	}
}

func (o *oracle) pushOrPull(s plannedStep) (wants []expectation) {
	k := o.keys[s.Key]
	roundSize, absence := len(s.Calls), o.absence()
	if o.job.Mode == kvstore.Async {
		roundSize, absence = 1, nil
	}
	for calls := range slices.Chunk(s.Calls, roundSize) {
		if s.Kind == pushStep {
			failure := o.round(&k, calls, absence)
			for _, c := range calls {
				k.roundFailure[c.Worker] = failure
			}
		}
		for _, c := range calls {
			wants = append(wants, k.pull(c, s.Kind == pullStep))
		}
	}
	o.keys[s.Key] = k
	return wants
}

// round applies some pushes together. If it returns a failure, it has changed nothing.
func (o *oracle) round(k *oracleKey, calls []plannedCall, absence []faultKind) []faultKind {
	failure := slices.Clone(absence)
	for _, c := range calls {
		isHarmless := c.Fault == "" || c.Fault == poisoned || c.Fault == notFinite && len(k.value) == 0
		if !isHarmless {
			failure = append(failure, c.Fault)
		}
	}
	if len(failure)+len(k.failure) > 0 {
		return failure
	}

	sum, onlyRows := make([]float32, len(k.value)), true
	var rows []int
	for _, c := range calls {
		if c.Kind == callPushRows {
			data := c.data(0, len(c.Rows)*k.width())
			for i, row := range c.Rows {
				copy(k.row(sum, row), plus(k.row(sum, row), k.row(data, i)))
			}
			rows = append(rows, c.Rows...)
			continue
		}
		onlyRows = false
		mine := c.data(0, len(sum))
		for i := 1; i < c.Tensors; i++ {
			mine = plus(mine, c.data(i, len(sum)))
		}
		if o.job.Bits > 0 {
			mine, k.residuals[c.Worker] = o.compress(plus(k.residuals[c.Worker], mine))
		}
		sum = plus(sum, mine)
	}
	o.update(k, sum, func(i int) bool {
		return o.updater != lazyMomentum || !onlyRows || slices.Contains(rows, i/k.width())
	})
	return nil
}

func (o *oracle) compress(values []float32) (sent, residual []float32) {
	sent, residual = make([]float32, len(values)), make([]float32, len(values))
	for i, x := range values {
		switch bits, threshold := o.job.Bits, o.job.Threshold; {
		case bits == 1 && x > threshold:
			sent[i] = 1
		case bits == 1:
			sent[i] = -1
		case x >= threshold:
			sent[i] = threshold
		case x <= -threshold:
			sent[i] = -threshold
		}
		residual[i] = x - sent[i]
	}
	return sent, residual
}

func (o *oracle) update(k *oracleKey, sum []float32, moves func(element int) bool) {
	k.value, k.momentum = slices.Clone(k.value), slices.Clone(k.momentum)
	k.updates++
	for i, g := range sum {
		switch o.updater {
		case noUpdater:
			k.value[i] = g
		case funcUpdater, rowUpdater:
			k.value[i] += 2 * g
			if g > poisonValue/2 {
				k.failure = []faultKind{poisoned}
			}
		case plainSGD:
			k.value[i] -= sgdRate * g
		case momentumSGD, lazyMomentum:
			if moves(i) {
				k.momentum[i] = sgdMomentum*k.momentum[i] - sgdRate*g
				k.value[i] += k.momentum[i]
			}
		}
	}
}

// pull returns what a call sees of the key. The fault of a push is already in its round's failure.
func (k *oracleKey) pull(c plannedCall, isOnlyAPull bool) expectation {
	want := expectation{causes: slices.Concat(k.failure, k.roundFailure[c.Worker])}
	want.mayBeTorn = len(k.value) >= 1_000_000 && slices.Contains(k.failure, poisoned)
	if isOnlyAPull && c.Fault != "" {
		want.causes = append(want.causes, c.Fault)
	}
	switch {
	case len(want.causes) > 0:
	case c.Kind == callLookUpRows:
		for _, row := range c.Rows {
			want.pulled = append(want.pulled, k.row(k.value, row)...)
		}
	case c.Kind == callPullRows:
		want.pulled = make([]float32, len(k.value))
		for _, row := range c.Rows {
			copy(k.row(want.pulled, row), k.row(k.value, row))
		}
	default:
		want.pulled = k.value
	}
	return want
}

func (k *oracleKey) width() int { return elementsOf(k.shape[1:]) }

func (k *oracleKey) row(data []float32, i int) []float32 { return data[i*k.width():][:k.width()] }

func plus(a, b []float32) []float32 {
	sum := slices.Clone(a)
	for i, x := range b {
		sum[i] += x
	}
	return sum
}
