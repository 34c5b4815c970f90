package testutil

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/internal/launcher"
	"github.com/varflow/varflow/testutil/conformance"
	"github.com/varflow/varflow/testutil/internal/blame"
)

const (
	// caseVariable tells a child which case to run, and testVariable for which test.
	caseVariable, testVariable = "VARFLOW_TEST_CASE", "VARFLOW_TEST_NAME"
	// A child prints one of these when it has run its case, or is about to be killed by it.
	killedMark             = "varflow: the case kills this rank"
	passedMark, failedMark = "varflow: the case has passed", "varflow: the case has failed: "
)

func runInChildren(t *testing.T, test string, c conformance.Case, size int) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	address, err := launcher.FreeAddress()
	if err != nil {
		return err
	}
	levels := strings.Split(test, "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}

	results := make([]error, size)
	var ranks sync.WaitGroup
	for rank := range size {
		ranks.Go(func() {
			cmd := exec.CommandContext(t.Context(), self, "-test.run="+strings.Join(levels, "/"), "-test.timeout=10m")
			cmd.Env = append(os.Environ(), caseVariable+"="+c.Name, testVariable+"="+test, "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"),
				fmt.Sprint("VARFLOW_RANK=", rank), fmt.Sprint("VARFLOW_SIZE=", size), "VARFLOW_ADDR="+address)
			output, err := cmd.CombinedOutput()
			if _, failure, failed := strings.Cut(string(output), failedMark); failed {
				results[rank] = errors.New(strings.TrimSpace(failure))
			} else if (err != nil || !bytes.Contains(output, []byte(passedMark))) && !bytes.Contains(output, []byte(killedMark)) {
				results[rank] = errors.Join(fmt.Errorf("%s: the process of rank %d did not finish the case:\n%s", c.Name, rank, output), err)
			}
		})
	}
	ranks.Wait()
	return blame.Pick(results)
}

// runAsChild does not return.
func runAsChild(t *testing.T, p *Plugin, name string) {
	if t.Name() != os.Getenv(testVariable) {
		t.SkipNow()
	}
	if err := runCase(t.Context(), p, name); err != nil {
		fmt.Println(failedMark + err.Error())
		os.Exit(1)
	}
	fmt.Println(passedMark)
	syscall.Exit(0) // the testing package forbids os.Exit(0)
}

func runCase(ctx context.Context, p *Plugin, name string) error {
	cases := conformance.Cases()
	c := cases[slices.IndexFunc(cases, func(c conformance.Case) bool { return c.Name == name })]
	place, err := launcher.Detect(os.Getenv)
	if err != nil {
		return err
	}
	p.Kill = func() {
		fmt.Println(killedMark)
		if self, err := os.FindProcess(os.Getpid()); err == nil {
			_ = self.Kill()
		}
	}
	// A library that starts once may keep goroutines and files for the life of its process, so none counts as a leak.
	open := func(ctx context.Context, job backend.Job) (b backend.Backend, err error) {
		meeting, err := tcp.Meet(ctx, os.Getenv("VARFLOW_ADDR"), job)
		if err != nil {
			return nil, err
		}
		defer func() { meeting.Close(err) }()
		job.Swap = meeting.Swap
		return p.Open(ctx, job)
	}
	return c.RunRank(ctx, open, backend.Job{Rank: place.Rank, Size: place.Size}, p.Options)
}
