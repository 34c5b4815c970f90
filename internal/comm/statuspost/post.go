package statuspost

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/internal/base/wholefile"
	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/status/live"
)

// Variable names the folder of the posts.
const Variable = "VARFLOW_STATUS_DIR"

const (
	postVersion = 1
	postSuffix  = ".status.json"
	// secretFile has the secret that varflow run has made up, which its user could not know otherwise.
	secretFile = "status.secret"
)

// Post is what a process leaves in the folder.
type Post struct {
	Version int       `json:"version"`
	ID      string    `json:"id"` // random, and not in the file's name, which others may be able to list
	Host    string    `json:"host"`
	PID     int       `json:"pid"`
	Started time.Time `json:"started"`

	// Address is where it listens. An unspecified IP address stands for all those of Host.
	Address netip.AddrPort `json:"address"`
	Secret  bool           `json:"secret"`
	TLS     bool           `json:"tls"`

	Membership

	fileName string // set by ReadPosts
}

// Membership is where a process is in its job. Its post keeps that for the time when it no longer answers.
type Membership struct {
	// Ranks has one for most processes, none for a spare, and several under collective.RunLocal.
	Ranks []int `json:"ranks,omitempty"`
	Size  int   `json:"size"`
	View  int   `json:"view,omitempty"`
}

// MembershipOf finds the membership of a process in its statuses.
func MembershipOf(statuses []live.Status) (m Membership) {
	// The group and the session of a view may outlast it, with a rank that is no longer the process's.
	isElastic := slices.ContainsFunc(statuses, func(s live.Status) bool { return s.Kind == live.KindElastic && s.State != live.StateStarting })
	for _, s := range statuses {
		if isElastic && s.Kind != live.KindElastic {
			continue
		}
		if s.Size > m.Size { // A small group that a rank has made for itself is not the job's.
			m = Membership{Size: s.Size, View: s.View}
		}
		if s.Size == m.Size && s.Rank >= 0 {
			m.Ranks = append(m.Ranks, s.Rank)
		}
	}
	slices.Sort(m.Ranks)
	m.Ranks = slices.Compact(m.Ranks)
	return m
}

func (m Membership) equal(other Membership) bool {
	return slices.Equal(m.Ranks, other.Ranks) && m.Size == other.Size && m.View == other.View
}

func (p *Post) write(path string) error {
	content, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return writePrivate(path, append(content, '\n'))
}

// writePrivate makes a file that only its owner can read, and of which no reader sees a part.
func writePrivate(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return wholefile.WriteBytes(path, 0o600, content)
}

func parsePost(content []byte) (p Post, err error) {
	if err := json.Unmarshal(content, &p); err != nil {
		return Post{}, err
	}
	isRank := func(rank int) bool { return 0 <= rank && rank < p.Size }
	switch {
	case p.Version != postVersion:
		return Post{}, fmt.Errorf("it has version %d, and this varflow reads version %d", p.Version, postVersion)
	case !p.Address.IsValid():
		return Post{}, errors.New("it has no address")
	case p.Size < 0 || p.Size > launcher.MaxRanks || slices.ContainsFunc(p.Ranks, func(r int) bool { return !isRank(r) }):
		return Post{}, fmt.Errorf("its ranks do not fit its size, %d", p.Size)
	}
	return p, nil
}

// ReadPosts returns the posts in a folder, and an error for each that cannot be read. err is for the folder itself.
func ReadPosts(dir string) (posts []Post, unreadable []error, err error) {
	files, err := os.ReadDir(dir)
	for _, file := range files {
		if !strings.HasSuffix(file.Name(), postSuffix) || !file.Type().IsRegular() {
			continue
		}
		var post Post
		content, err := os.ReadFile(filepath.Join(dir, file.Name()))
		if err == nil {
			post, err = parsePost(content)
		}
		switch {
		case err == nil:
			post.fileName = file.Name()
			posts = append(posts, post)
		case !errors.Is(err, fs.ErrNotExist): // Its process has just finished.
			unreadable = append(unreadable, fmt.Errorf("post %q: %w", file.Name(), err))
		}
	}
	return posts, unreadable, err
}

// KeepSecret leaves a launcher's secret in the folder, for its owner alone.
func KeepSecret(dir, secret string) error {
	return writePrivate(filepath.Join(dir, secretFile), []byte(secret))
}

// Secrets returns those that an asker may try: the user's, and a launcher's. Either may be that of an earlier job.
func Secrets(dir string) (secrets []string) {
	kept, _ := os.ReadFile(filepath.Join(dir, secretFile)) // Most jobs have none, and a process that wants one says so.
	return slices.DeleteFunc([]string{os.Getenv("VARFLOW_SECRET"), string(kept)}, func(s string) bool { return s == "" })
}
