package kvstore

import (
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/internal/comm/flight"
)

// slowDisk holds a record up until it is closed.
type slowDisk chan struct{}

func (d slowDisk) Copy() flight.LogRecord {
	<-d
	return flight.LogRecord{}
}

func TestFailedRequestsShareOneWriterThatCloseWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 1000
		folder, disk := t.TempDir(), make(slowDisk)
		recorder := flight.New(folder, 0, 2)
		recorder.Add(disk)
		store := &core{requestLog: newRequestLog(recorder)}
		var ended atomic.Int64
		before := runtime.NumGoroutine()
		for i := range calls {
			c := &call{core: store, entry: new(entry), done: func(err error) {
				files, _ := os.ReadDir(folder)
				assert.NotEmpty(t, files, "the record comes before the error")
				assert.EqualError(t, err, fmt.Sprint("request ", i))
				ended.Add(1)
			}}
			store.requestLog.proceed(c, agreement{})
			c.end(fmt.Errorf("request %d", i))
		}
		synctest.Wait()
		assert.Less(t, runtime.NumGoroutine()-before, calls/10)
		assert.Zero(t, ended.Load())

		close(disk)
		store.requestLog.close()
		assert.EqualValues(t, calls, ended.Load())
	})
}
