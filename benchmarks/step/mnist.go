package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"
)

// stepsPerEpoch is MNIST's 60,000 images in the example's batches of 128.
const stepsPerEpoch = 468

// timeMNIST runs the example as it is, and goes by the moments at which it prints its epochs. The first is left out.
func timeMNIST(ctx context.Context, command []string) error {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	var epochEnds []time.Time
	var lastLine string
	lines := bufio.NewScanner(out)
	for lines.Scan() {
		lastLine = lines.Text()
		if strings.Contains(lastLine, "mean loss") {
			epochEnds = append(epochEnds, time.Now())
		}
	}
	if err := errors.Join(lines.Err(), cmd.Wait()); err != nil {
		return err
	}
	epochs := len(epochEnds) - 1
	if epochs < 1 || !regexp.MustCompile(`test accuracy 9[7-9]\.`).MatchString(lastLine) {
		return fmt.Errorf("want two epochs or more and 97%%, but after %d the example printed %q", len(epochEnds), lastLine)
	}
	printMean("mnist", epochEnds[epochs].Sub(epochEnds[0]), epochs*stepsPerEpoch)
	return nil
}
