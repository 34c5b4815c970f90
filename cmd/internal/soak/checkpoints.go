package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/tensor"
)

// contents is what the oracle says that a checkpoint holds, by tensor. A stack puts it in the checkpoint's metadata, so
// that the supervisor can check one whose writers are dead.
type contents map[string][]stretch

const contentsKey = "contents"

func (c contents) metadata() map[string]string {
	text, err := json.Marshal(c)
	if err != nil {
		panic(err) // The oracle's values are finite.
	}
	return map[string]string{contentsKey: string(text)}
}

// contentsInMetadata is the way back from [contents.metadata].
func contentsInMetadata(c *modelstore.Checkpoint) (want contents, err error) {
	err = json.Unmarshal([]byte(c.Metadata[contentsKey]), &want)
	return want, err
}

// checkFolder opens every checkpoint in a folder that nobody writes to, and compares it with the oracle. It returns the
// latest iteration, or 0 if there is none.
func checkFolder(dir string, oracle func(*modelstore.Checkpoint) (contents, error)) (latest int, err error) {
	paths, err := filepath.Glob(filepath.Join(dir, "checkpoint-*.safetensors"))
	if err != nil {
		return 0, err
	}
	for _, path := range paths {
		c, err := modelstore.Load(path)
		if err != nil {
			return 0, err
		}
		want, err := oracle(c)
		if err == nil {
			err = want.check(c)
		}
		if err != nil {
			return 0, fmt.Errorf("%s: %w", path, err)
		}
		latest = max(latest, c.Iteration)
	}
	return latest, nil
}

func (c contents) check(saved *modelstore.Checkpoint) error {
	for name, stretches := range c {
		err := errors.New("it is missing")
		if t := saved.Tensors[name]; t != nil {
			err = checkStretches(tensor.Data[float32](t), stretches)
		}
		if err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
	}
	return nil
}

// checkSaved fails unless a stack's folder is whole, and has the save that was reported or a later one.
func checkSaved(dir string, reported int) error {
	latest, err := checkFolder(dir, contentsInMetadata)
	if err == nil && latest < reported {
		err = fmt.Errorf("%s: iteration %d was reported saved, and the latest there is %d", dir, reported, latest)
	}
	return err
}
