package jobfolder

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
)

// Scheme is the scheme of a folder's URL. A plain path has it too.
const Scheme = "file"

var (
	schemePrefix       = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)
	schemeWithoutColon = regexp.MustCompile(`^(?i:etcds?|file)//`)
	drivePrefix        = regexp.MustCompile(`^/?[A-Za-z]:`)
)

// Path returns the folder that a rendezvous's URL names, if it names one. [Parse] tells what is wrong with a bad URL.
func Path(address string) (dir string, isFolder bool) {
	scheme, dir, err := Parse(address)
	return dir, err == nil && scheme == Scheme
}

// Parse returns the scheme of a rendezvous's URL in lower case, and the folder if that is [Scheme]. Its errors quote
// nothing that could be a password.
func Parse(address string) (scheme, dir string, err error) {
	scheme, dir, err = parse(address, runtime.GOOS == "windows")
	return scheme, filepath.FromSlash(dir), err
}

func parse(address string, windows bool) (scheme, dir string, err error) {
	address = strings.TrimSpace(address)
	beforeColon, afterColon, hasColon := strings.Cut(address, ":")
	switch {
	case schemeWithoutColon.MatchString(address):
		return "", "", fmt.Errorf("the address that begins with %q lacks the colon of a URL, as in etcd://host/job: "+
			"if it is a folder, put ./ before it", schemeWithoutColon.FindString(address))
	case strings.IndexAny(address, `$"'`) == 0:
		return "", "", fmt.Errorf("the address begins with %s, so a shell has not expanded it: if that is a folder's name, put ./ before it", address[:1])
	case !hasColon || strings.ContainsAny(beforeColon, `/\`), windows && drivePrefix.MatchString(address):
		dir = address
	case strings.EqualFold(beforeColon, Scheme):
		dir = pathOfURL(afterColon, windows)
	case schemePrefix.MatchString(address):
		return strings.ToLower(beforeColon), "", nil
	default:
		// As a folder, "host:2379" would give each host a job of its own, with no error.
		return "", "", fmt.Errorf("the address that begins with %q is neither a URL nor a path: name a server as in "+
			"etcd://host:2379, or put ./ before a folder whose name has a colon", beforeColon+":")
	}
	if dir == "" {
		return "", "", errors.New("the address names no folder and no server")
	}
	if dir, err = expandHome(dir); err != nil {
		return "", "", err
	}
	return Scheme, dir, nil
}

// pathOfURL takes what follows "file:". It does without package url, which would take the start of a relative path for a
// host, and cut a name off at "#" or "?".
func pathOfURL(rest string, windows bool) string {
	path, hasHost := strings.CutPrefix(rest, "//")
	if host, _, _ := strings.Cut(path, "/"); hasHost && strings.EqualFold(host, "localhost") {
		path = path[len(host):]
	}
	if unescaped, err := url.PathUnescape(path); err == nil {
		path = unescaped
	}
	if windows && drivePrefix.MatchString(path) {
		return strings.TrimPrefix(path, "/")
	}
	return path
}

// expandHome does what a shell leaves undone inside quotes, and after "--flag=".
func expandHome(dir string) (string, error) {
	rest, hasTilde := strings.CutPrefix(dir, "~")
	if !hasTilde {
		return dir, nil
	}
	if rest != "" && !os.IsPathSeparator(rest[0]) {
		return "", errors.New("only ~ and ~/ stand for a home folder: write another user's in full, or put ./ before the name")
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("cannot expand ~: %w", err)
	}
	return home + rest, nil
}
