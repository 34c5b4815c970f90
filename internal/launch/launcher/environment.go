package launcher

import (
	"fmt"
	"strconv"
	"strings"
)

// environment is what a process can see of its launcher. It keeps the first error, so that detectors need not check each
// value that they read.
type environment struct {
	getenv   func(string) string
	readFile func(string) ([]byte, error)
	err      error
}

// text drops the spaces that scripts and manifests leave round a value.
func (env *environment) text(name string) string { return strings.TrimSpace(env.getenv(name)) }

func (env *environment) has(name string) bool { return env.text(name) != "" }

func (env *environment) fail(err error) {
	if env.err == nil {
		env.err = err
	}
}

// number reads a variable that must hold a number from low to high.
func (env *environment) number(name string, low, high int) int {
	n, err := strconv.Atoi(env.text(name))
	if err != nil || n < low || n > high {
		env.fail(fmt.Errorf("%s is %q: want a number from %d to %d", name, env.getenv(name), low, high))
		return low
	}
	return n
}

// count reads a variable that is only a hint, and returns 0 if it holds no number.
func (env *environment) count(name string) int {
	n, err := strconv.Atoi(env.text(name))
	if err != nil {
		return 0
	}
	return n
}

// file returns "" for a file that cannot be read, since each is only a hint.
func (env *environment) file(path string) string {
	data, _ := env.readFile(path)
	return string(data)
}

// peek returns the place that the first of some outer launchers gives, and ignores those whose variables are wrong.
func (env *environment) peek(outer ...detector) Place {
	for _, detect := range outer {
		trial := &environment{getenv: env.getenv, readFile: env.readFile}
		if p := detect(trial); p.Launcher != "" && trial.err == nil {
			return p
		}
	}
	return Place{}
}
