package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/varflow/varflow/engine/trace"
)

// turnOnTimelines is not for the long job, since each session has a file of its own, and the episodes' would fill the disk.
func (j *job) turnOnTimelines() {
	j.hasTimelines = true
	j.env = append(j.env, "HOROVOD_TIMELINE="+filepath.Join(j.dir, "timeline.json"), "VARFLOW_TIMELINE_KEEP_LAST=1")
}

// checkTimelines opens each file, which must be whole however its rank has ended.
func (j *job) checkTimelines() {
	if !j.hasTimelines {
		return
	}
	paths, err := filepath.Glob(filepath.Join(j.dir, "timeline*.json"))
	j.fail(err)
	if len(paths) == 0 && j.role == elasticRole { // A short job may lose a rank before any has a session.
		j.fail(errors.New("the job has taken steps, and no rank has written a timeline"))
	}
	for _, path := range paths {
		j.fail(checkTimeline(path))
		j.countInspection(wholeTimelines)
	}
}

func checkTimeline(path string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if _, err := trace.Read(bytes.NewReader(content)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
