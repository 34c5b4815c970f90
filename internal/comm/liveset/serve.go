package liveset

import (
	"fmt"
	"os"
	"sync"

	"github.com/varflow/varflow/internal/comm/statuspost"
	"github.com/varflow/varflow/internal/launch/setting"
)

// A process answers varflow status only while the set has something in it. So a program that closes what it has opened leaves
// no goroutine and no post behind, and a post that stays is that of a process that has not finished in order.

var (
	serverMu sync.Mutex // comes before mu
	server   *statuspost.Server
	// failedFor is the value of the variable that has been warned of.
	failedFor string
)

// serveIfAsked follows each addition to the set. A job matters more than its status, so a failure is only a warning.
func serveIfAsked() {
	text := os.Getenv(statuspost.Variable)
	if text == "" {
		return
	}
	serverMu.Lock()
	defer serverMu.Unlock()
	if server != nil || text == failedFor {
		return
	}
	dir, err := setting.Folder(text)
	if dir != "" {
		server, err = statuspost.Serve(dir, Read)
	}
	if err != nil {
		failedFor = text
		fmt.Fprintf(os.Stderr, "varflow: this process will not answer varflow status: %s: %v\n", statuspost.Variable, err)
	}
}

// NoteRank says that the process may have a new rank, which its post must have before the process can die with it.
func NoteRank() {
	serverMu.Lock()
	defer serverMu.Unlock()
	if server != nil {
		server.NoteChange()
	}
}

// stopServingIfEmpty follows each removal from the set.
func stopServingIfEmpty() {
	serverMu.Lock()
	defer serverMu.Unlock()
	if server == nil {
		return
	}
	mu.Lock()
	isEmpty := len(readers) == 0
	mu.Unlock()
	if isEmpty {
		server.Close()
		server = nil
	}
}
