package main

import (
	"math"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progress prints each epoch's loss, and shows a bar on a terminal. It is nil, and does nothing, on all ranks but one.
type progress struct {
	*job
	bar   *progressbar.ProgressBar
	loss  float64
	count int
}

func newProgress(j *job, shown bool) *progress {
	if !shown {
		return nil
	}
	return &progress{job: j, bar: progressbar.NewOptions(j.steps(),
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))),
		progressbar.OptionSetDescription("training"),
		progressbar.OptionShowCount(),
		progressbar.OptionClearOnFinish(),
		progressbar.OptionThrottle(100*time.Millisecond))}
}

// step notes the end of a step, and its loss unless that is NaN.
func (p *progress) step(step int, loss float64) {
	if p == nil {
		return
	}
	if !math.IsNaN(loss) {
		p.loss, p.count = p.loss+loss, p.count+1
	}
	_ = p.bar.Set(step + 1)
	if (step+1)%p.stepsPerEpoch() == 0 {
		p.clear()
		p.out.Printf("epoch %d: mean loss %.4f", (step+1)/p.stepsPerEpoch(), p.loss/float64(p.count))
		p.loss, p.count = 0, 0
	}
}

func (p *progress) clear() {
	if p != nil {
		_ = p.bar.Clear()
	}
}
