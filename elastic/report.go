package elastic

import (
	"errors"

	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/internal/base/sentinel"
)

// makeReport is called once, after the seal. It also logs a break that this rank has found itself.
func (v *View) makeReport() protocol.Report {
	p, s := v.process, &v.sealed
	// The others must not count on a state that cannot be read, or on a rank that cannot step.
	if !v.leaveIfStateIsUnusable() {
		v.leaveIfOwnDeviceLoss(s.cause)
	}
	p.mu.Lock()
	report := protocol.Report{
		View: v.record.Number, Replica: p.replica, Reason: s.reason, Ready: v.ready, Trained: v.trained, Waiting: s.waiting,
		Accused: s.accused, HungUp: errors.Is(s.cause, sentinel.ErrHungUp),
	}
	if len(report.Accused) == 0 {
		report.Accused = v.unreached
	}
	p.mu.Unlock()

	if s.isNews() {
		report.Cause = backend.EncodeError(s.cause)
		if s.reason != protocol.Planned && p.cfg.Rendezvous != "" {
			p.log.Warn("the view has broken", zap.Int("rank", v.rank), zap.Int("step", report.Step), zap.Error(s.cause))
		}
	}
	return report
}

// isNews tells whether the cause is worth telling. It is not if all went as it should, or if another rank sealed first.
func (s *seal) isNews() bool {
	if s.reason == protocol.Completed || errors.Is(s.cause, errRanksChange) || errors.Is(s.cause, errAnotherHasSealed) {
		return false
	}
	_, isFromAnother := errors.AsType[*collective.RankError](s.cause)
	return !isFromAnother || !errors.Is(s.cause, ErrRegrouped)
}
