package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/sched/recording"
)

// opening holds the ends of the groups that are being opened, by number.
var (
	opening sync.Map
	opened  atomic.Uint64
)

// Open is a backend.Factory, for code that takes one. Its ranks must be goroutines of this process.
func Open(ctx context.Context, job backend.Job) (backend.Backend, error) {
	if err := recording.Forbid(ctx, "local.Open"); err != nil {
		return nil, err
	}
	var name string
	if job.Rank == 0 {
		name = fmt.Sprint(os.Getpid(), " ", opened.Add(1))
		opening.Store(name, New(job.Size))
		defer opening.Delete(name)
	}
	names, err := job.Swap(ctx, []byte(name))
	if err != nil {
		return nil, err
	}
	found, _ := opening.Load(string(names[0]))
	if _, err := job.Swap(ctx, nil); err != nil { // so that rank 0 keeps the entry until all have looked
		return nil, err
	}
	ends, ok := found.([]backend.Backend)
	if !ok {
		return nil, errors.New("local: rank 0 is in another process")
	}
	return ends[job.Rank], nil
}
