package conformance

import (
	"bytes"
	"fmt"
	"os"

	"github.com/varflow/varflow/testutil/internal/leaks"
)

// withoutLeaks runs fn, and if it succeeds requires that it has left no goroutine, and on Linux no descriptor and no
// shared memory.
func (c Case) withoutLeaks(opts Options, fn func() error) error {
	if !c.has(bulky) {
		resume := leaks.PauseCollector()
		defer resume()
	}
	before, mapped := leaks.TakeBaseline(), sharedMappings()
	if err := fn(); err != nil {
		return err
	}

	leak := before.Find()
	if more := sharedMappings() - mapped; leak == nil && more > 0 {
		leak = fmt.Errorf("%d more regions of shared memory are mapped", more)
	}
	if leak != nil {
		return &Violation{Case: c.Name, Rule: ruleNoLeak, Rank: -1, Input: "after closing", Detail: leak.Error(), Seed: opts.Seed}
	}
	return nil
}

func sharedMappings() int {
	mappings, _ := os.ReadFile("/proc/self/maps")
	return bytes.Count(mappings, []byte(" rw-s "))
}
