package supervise

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/varflow/varflow/internal/launch/jobfolder"
)

const (
	rendezvousVariable = "VARFLOW_RENDEZVOUS"
	secretVariable     = "VARFLOW_SECRET"
)

// rendezvous is where the processes of an elastic job meet, and the secret by which they know each other.
type rendezvous struct {
	address         string
	temporaryFolder string // the address, if the launcher has made that folder
	secret          string
	secretFrom      secretSource
}

type secretSource int

const (
	fromUser secretSource = iota
	fromFolder
	fromLauncher
)

// chooseRendezvous keeps what the user has set. Even after an error the caller must remove the temporary folder.
func chooseRendezvous() (r rendezvous, err error) {
	r.address, r.secret = strings.TrimSpace(os.Getenv(rendezvousVariable)), os.Getenv(secretVariable)
	if r.address == "" {
		if r.address, err = os.MkdirTemp("", "varflow-job-"); err != nil {
			return r, fmt.Errorf("cannot make a folder for the job, so set %s: %w", rendezvousVariable, err)
		}
		r.temporaryFolder = r.address
	}
	scheme, folder, err := jobfolder.Parse(r.address)
	if err != nil {
		return r, fmt.Errorf("%s: %w", rendezvousVariable, err)
	}
	isFolder := scheme == jobfolder.Scheme
	// A rank may change its working folder, and a process that is added by hand may have another.
	if isFolder && !filepath.IsAbs(folder) {
		if r.address, err = filepath.Abs(folder); err != nil {
			return r, err
		}
	}

	switch {
	case r.secret != "":
		r.secretFrom = fromUser
	case isFolder:
		r.secretFrom = fromFolder
		if r.secret, err = jobfolder.Secret(folder); err != nil {
			return r, fmt.Errorf("cannot use the folder of %s: %w", rendezvousVariable, err)
		}
	default:
		r.secret, r.secretFrom = rand.Text(), fromLauncher
	}
	return r, nil
}

// invitation is the line that tells how to add a process by hand.
func (r rendezvous) invitation(command []string, assignments string) string {
	words := hideSecrets(append([]string{r.address}, command...), r.secret)
	line := assignments + rendezvousVariable + "=" + shellLine(words)
	switch r.secretFrom {
	case fromUser:
		return "to add a process, give it the same " + secretVariable + " and run: " + line
	case fromLauncher:
		return "to add a process, " + secretVariable + " must be set both for the launcher and for: " + line
	}
	return "to add a process, run: " + line
}
